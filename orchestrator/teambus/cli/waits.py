"""Commands for the tool calls and the questions that wait for a person."""

from typing import Annotated

import msgspec
import typer

from teambus import Approval, Client, Question
from teambus.cli.console import AsJson, Nats, command, message_from, say
from teambus.cli.tables import AnyTeam, OfUser, print_rows
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.text import json_text

WaitId = Annotated[str, typer.Argument(metavar="ID")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides, for the record.")]


@command
async def approvals(
    team: AnyTeam = None,
    user: OfUser = None,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """List the tool calls that wait for approval. --json shows long arguments whole."""
    async with Client(nats) as client:
        if team is not None:
            await client.team(team)
        rows = await client.approvals(team, user_id=user)
    table = [(row.id, row.team, row.session_id, row.agent_name, row.tool, json_text(row.arguments)) for row in rows]
    print_rows(rows, as_json, "ID, TEAM, SESSION, AGENT, TOOL, ARGUMENTS", table, "Nothing waits for approval.")
    _warn_about(rows)


@command
async def approve(
    id: WaitId,
    by: By = None,
    arguments: Annotated[str | None, typer.Option(metavar="JSON", help="These replace all of the model's.")] = None,
    reason: Annotated[str, typer.Option(help="For the record. The model is not shown it.")] = "",
    nats: Nats = None,
) -> None:
    """Let a tool call run."""
    try:
        changed = None if arguments is None else msgspec.json.decode(arguments, type=Json)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"--arguments must be a JSON object, such as '{{\"amount\": 20}}'. {error}.") from None
    async with Client(nats) as client:
        await client.approve(id, by=by, arguments=changed, reason=reason)
    say("Approved.")


@command
async def deny(
    id: WaitId,
    reason: Annotated[str, typer.Option(help="The model is shown this.")] = "",
    by: By = None,
    nats: Nats = None,
) -> None:
    """Refuse a tool call."""
    async with Client(nats) as client:
        await client.deny(id, reason, by=by)
    say("Denied.")


@command
async def questions(team: AnyTeam = None, user: OfUser = None, as_json: AsJson = False, nats: Nats = None) -> None:
    """List the questions that wait for an answer. --json shows long ones whole."""
    async with Client(nats) as client:
        if team is not None:
            await client.team(team)
        rows = await client.questions(team, user_id=user)
    table = [(row.id, row.team, row.session_id, row.agent_name, row.text) for row in rows]
    print_rows(rows, as_json, "ID, TEAM, SESSION, AGENT, QUESTION", table, "No question waits for an answer.")
    for row in rows:
        if row.refusal:
            say(f"The last answer to {row.id} was not taken. {row.refusal}")
    _warn_about(rows)


@command
async def answer(
    id: WaitId, text: Annotated[str, typer.Argument(help="The answer; - reads it from stdin.")], nats: Nats = None
) -> None:
    """Answer a question."""
    text = message_from(text)
    async with Client(nats) as client:
        await client.answer(id, text)
    say("Answered.")


def _warn_about(waits: list[Approval] | list[Question]) -> None:
    for wait in waits:
        for warning in wait.warnings:
            say(f"Warning about {wait.id}: {warning.message}")
