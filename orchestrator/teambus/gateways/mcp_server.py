"""Teams as an MCP server with one tool, `ask`.

A caller's timeout looks like a cancel, so a call returns before that: with the result, or with how to fetch it later.
"""

import contextlib
import itertools
import time
from collections.abc import Callable
from importlib import metadata
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext

from teambus import Client, Session, TaskHandle, TaskView
from teambus.gateways.about import description_of
from teambus.gateways.questions import open_question, until_question
from teambus.local.loop import first_error
from teambus.terminal import describe
from teambus_protocol.schema.errors import InvalidInput, NotFound, TaskCancelled, TaskFailed, TeambusError
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import new_id
from teambus_protocol.schema.limits import check_message
from teambus_protocol.schema.messages import Json, UserMessage
from teambus_protocol.schema.teams import TeamSpec

Context = ServerRequestContext[Any, Any]
CANCEL_SECONDS = 5
HOLD_SECONDS = 45.0
"""The longest that a call is held. MCP clients give up after 60 s by default."""
LOOK_SECONDS = 1.0
"""How often a call looks whether its task stands still."""
_PARAMETERS: Json = {
    "message": {"type": "string", "description": "What to ask, with all that the team needs to know."},
    "session_id": {"type": "string", "description": "Any name. Give the same again to go on with a conversation."},
    "task_id": {"type": "string", "description": "In place of message: fetch the result of a task that was not ready."},
}


def mcp_server(client: Client, team_of: Callable[[Context], str | None]) -> Server[Any]:
    """`team_of` says which team a request is for. If none, it is for any named team on the bus."""

    async def teams(context: Context) -> list[TeamSpec]:
        name = team_of(context)
        return await client.teams() if name is None else [await client.team(name)]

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
            if task_id := arguments.get("task_id"):
                return await _fetch(client, await teams(context), task_id, arguments.get("message"), context)
            team = _chosen(await teams(context), arguments.get("team"))
            return await _ask(client, team, arguments.get("message"), arguments.get("session_id") or None, context)
        except TeambusError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)

    return Server("teambus", version=metadata.version("teambus"), on_list_tools=list_tools, on_call_tool=call_tool)


def _tool(teams: list[TeamSpec]) -> types.Tool:
    if len(teams) == 1:
        about = f"Ask the team {teams[0].name}. {description_of(teams[0])}"
        takes: Json = {"type": "object", "properties": _PARAMETERS}
        return types.Tool(name="ask", description=about, input_schema=takes, output_schema=_output_schema(teams[0]))
    about = "\n".join(["Ask a team.", *(f"- {team.name}: {description_of(team)}" for team in teams)])
    choice: Json = {"type": "string"} | ({"enum": [team.name for team in teams]} if teams else {})
    takes = {"type": "object", "properties": {"team": choice, **_PARAMETERS}, "required": ["team"]}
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
    """Submits the message, or answers the session's question with it."""
    session = client.session(team.name, new_id() if named is None else named, create=True)
    said = UserMessage(check_message(message))
    task = client.task(new_id())
    try:
        with anyio.CancelScope(shield=True):  # Or a cancel could leave the task's id claimed, and the task not stored.
            if question := await open_question(session, said):
                task = client.task(question.task_id)
                await client.answer(question.id, said.content)
            else:
                task = await client.submit(team.name, said.content, session_id=session.id, task_id=task.task_id)
        return await _outcome(team, task, session, context, is_new=named is None)
    except anyio.get_cancelled_exc_class():
        with anyio.move_on_after(CANCEL_SECONDS, shield=True), contextlib.suppress(TeambusError):
            if not await _waits_for(await task.view(), session):
                await task.cancel()
        raise


async def _fetch(
    client: Client, teams: list[TeamSpec], task_id: Any, message: object, context: Context
) -> types.CallToolResult:
    """Returns the outcome of a task that an earlier call began. To give this call up cancels nothing."""
    if message:
        raise InvalidInput("Give task_id alone to fetch a task's result, or message alone to ask something new.")
    task = client.task(task_id)
    view = await task.view()
    if (team := next((team for team in teams if team.name == view.team), None)) is None:
        raise NotFound(f"The task {task_id!r} belongs to a team that is not served here.")
    return await _outcome(team, task, client.session(team.name, view.session_id, create=True), context, is_new=True)


async def _outcome(
    team: TeamSpec, task: TaskHandle, session: Session, context: Context, *, is_new: bool
) -> types.CallToolResult:
    """Returns the task's result or its question, or says that it has neither yet. Its steps are sent as progress."""
    outcomes: list[types.CallToolResult] = []
    may_wait = True  # Until it starts, it may be behind another task.

    def settle(outcome: types.CallToolResult) -> None:
        outcomes.append(outcome)
        group.cancel()

    async def follow() -> None:
        nonlocal may_wait
        steps = itertools.count(1)
        async with contextlib.aclosing(until_question(task, session)) as events:
            async for event in events:
                if event.type in ("task_started", "approval_requested", "sleep_started", "signal_awaited"):
                    may_wait = event.type != "task_started"
                if event.result:
                    settle(_result(team, event, is_new=is_new))
                elif line := describe(event):
                    await context.session.report_progress(next(steps), None, line)

    async def watch_the_clock() -> None:
        give_up = anyio.current_time() + HOLD_SECONDS
        while True:
            await anyio.sleep(LOOK_SECONDS)
            is_late = anyio.current_time() > give_up
            if not (may_wait or is_late):
                continue
            view = await task.view()
            if view.result or any(wait.question for wait in view.waits):
                continue  # `follow` is about to return it.
            if (cause := await _waits_for(view, session)) or is_late:
                return settle(_not_ready(team, view, cause))

    with first_error():
        async with anyio.create_task_group() as group:
            group.start_soon(follow)
            group.start_soon(watch_the_clock)
    return outcomes[0]


async def _waits_for(view: TaskView, session: Session) -> str | None:
    """Returns what the task waits for, if that is a person or a time, and not just work."""
    for wait in view.waits:
        if wait.approval:
            return f"approval of {wait.approval.tool} by the team's own people"
        if wait.question:
            return "an answer to its question"
        if wait.kind == "signal":
            return f"the signal {wait.step!r}"
        if wait.until and wait.until > time.time() + LOOK_SECONDS:
            return f"the end of a sleep, in {wait.until - time.time():.0f} s"
    if view.status == "queued" and await session.approvals():
        return "an earlier task of its session, which waits for approval"
    return None


def _not_ready(team: TeamSpec, view: TaskView, cause: str | None) -> types.CallToolResult:
    state = f"The task waits for {cause}" if cause else "The task is not finished yet"
    text = (
        f"{state}, and goes on. Do not send the message again, which would do its work twice. "
        f"For the result, call ask later with task_id {view.task_id!r} and no message."
    )
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        is_error=team.output_schema is not None,  # It does not have that type.
        _meta={"teambus/task_id": view.task_id, "teambus/session_id": view.session_id, "teambus/status": view.status},
    )


def _result(team: TeamSpec, last: Event, *, is_new: bool) -> types.CallToolResult:
    result = last.result
    asks = last.type == "question_asked"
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
        _meta={
            "teambus/task_id": result.task_id,
            "teambus/session_id": result.session_id,
            "teambus/status": "waiting" if asks else result.status,
        },
    )
