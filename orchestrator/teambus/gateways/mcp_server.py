"""Teams as an MCP server with one tool, `ask`."""

import contextlib
import itertools
from collections.abc import Callable
from importlib import metadata
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from teambus.client.client import Client
from teambus.client.handle import TaskHandle
from teambus.client.terminal import describe
from teambus.gateways.about import description_of
from teambus.gateways.questions import answer_question, until_question
from teambus_protocol.schema.errors import InvalidInput, TaskCancelled, TaskFailed, TeambusError
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import new_id
from teambus_protocol.schema.limits import check_message
from teambus_protocol.schema.messages import Json, UserMessage
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.storage.registry import Registry

Context = ServerRequestContext[Any, Any]
CANCEL_SECONDS = 5
_PARAMETERS: Json = {
    "message": {"type": "string", "description": "What to ask, with all that the team needs to know."},
    "session_id": {"type": "string", "description": "Any name. Give the same again to go on with a conversation."},
}


def mcp_server(client: Client, team_of: Callable[[Context], str | None]) -> Server[Any]:
    """`team_of` says which team a request is for. If none, it is for any named team on the bus."""

    async def teams(context: Context) -> list[TeamSpec]:
        name, registry = team_of(context), Registry(await client._link.store())
        return (
            sorted(await registry.named_teams(), key=lambda t: t.name) if name is None else [await registry.team(name)]
        )

    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        try:
            return types.ListToolsResult(tools=[_tool(await teams(context))])
        except TeambusError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None

    async def call_tool(context: Context, call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name != "ask":
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {call.name!r}. The only one is 'ask'.")
        arguments = call.arguments or {}
        try:
            team = _chosen(await teams(context), arguments.get("team"))
            return await _ask(client, team, arguments.get("message"), arguments.get("session_id") or None, context)
        except TeambusError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)

    return Server("teambus", version=metadata.version("teambus"), on_list_tools=list_tools, on_call_tool=call_tool)


def _tool(teams: list[TeamSpec]) -> types.Tool:
    if len(teams) == 1:
        about = f"Ask the team {teams[0].name}. {description_of(teams[0])}"
        takes: Json = {"type": "object", "properties": _PARAMETERS, "required": ["message"]}
        return types.Tool(name="ask", description=about, input_schema=takes, output_schema=_output_schema(teams[0]))
    about = "\n".join(["Ask a team.", *(f"- {team.name}: {description_of(team)}" for team in teams)])
    choice: Json = {"type": "string"} | ({"enum": [team.name for team in teams]} if teams else {})
    takes = {"type": "object", "properties": {"team": choice, **_PARAMETERS}, "required": ["team", "message"]}
    return types.Tool(name="ask", description=about, input_schema=takes)


def _output_schema(team: TeamSpec) -> Json | None:
    """MCP's structured results are objects, so any other value goes under `result`."""
    if (schema := team.output_schema) is None or schema.get("type") == "object":
        return schema
    inner = {name: value for name, value in schema.items() if name != "$defs"}
    return {"type": "object", "properties": {"result": inner}, "required": ["result"], "$defs": schema.get("$defs", {})}


def _chosen(teams: list[TeamSpec], name: object) -> TeamSpec:
    if len(matches := [team for team in teams if name in (None, team.name)]) != 1:
        known = ", ".join(team.name for team in teams) or "none yet; start one with `teambus up APP`"
        raise InvalidInput(f"Say which team to ask, as `team`. The teams are: {known}.")
    return matches[0]


async def _ask(client: Client, team: TeamSpec, message: Any, named: Any, context: Context) -> types.CallToolResult:
    session, task_id = client.session(team.name, new_id() if named is None else named, create=True), new_id()
    said, steps = UserMessage(check_message(message)), itertools.count(1)
    try:
        with anyio.CancelScope(shield=True):  # Or a cancel could leave the task's id claimed, and the task not stored.
            if asker := await answer_question(client._link, session, said, None):
                task_id = asker
            else:
                await client.submit(team.name, said.content, session_id=session.id, task_id=task_id)
        async with contextlib.aclosing(until_question(client.task(task_id), session)) as events:
            async for event in events:
                if not event.result and (line := describe(event)):
                    await context.session.report_progress(next(steps), None, line)
    except anyio.get_cancelled_exc_class():
        await _cancel(client.task(task_id))
        raise
    return _result(team, event, is_new=named is None)


async def _cancel(task: TaskHandle) -> None:
    with anyio.move_on_after(CANCEL_SECONDS, shield=True), contextlib.suppress(TeambusError):
        await task.cancel()


def _result(team: TeamSpec, last: Event, *, is_new: bool) -> types.CallToolResult:
    result, asks = last.result, last.type == "question_asked"
    assert result
    texts, structured = [result.content], None
    if result.status != "done":
        texts = [str(TaskFailed(result) if result.error else TaskCancelled(result))]
    elif asks:
        texts.append(f"That is a question. To answer it, call ask again with session_id {result.session_id!r}.")
    elif team.output_schema:
        structured = result.output if team.output_schema.get("type") == "object" else {"result": result.output}
    texts += (f"Warning ({warning.code}): {warning.message}" for warning in result.warnings)
    if is_new and not asks and result.status == "done":
        texts.append(f"session_id: {result.session_id}")
    return types.CallToolResult(
        content=[types.TextContent(text=text) for text in texts],
        structured_content=structured,
        is_error=result.status != "done" or (asks and team.output_schema is not None),  # It does not have that type.
        _meta={"teambus/task_id": result.task_id, "teambus/session_id": result.session_id},
    )
