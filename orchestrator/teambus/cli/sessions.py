"""Commands that read and steer conversations."""

import contextlib
from collections.abc import Callable
from typing import Annotated

import typer

from teambus import Client
from teambus.cli.console import AsJson, Labels, Nats, TeamName, command, labels_from, message_from, print_json, say
from teambus.cli.tables import AnyTeam, Limit, OfUser, Search, clock, first, print_rows
from teambus_protocol.schema.attachments import mention
from teambus_protocol.schema.errors import InvalidInput, NotFound, TeamUnavailable
from teambus_protocol.schema.messages import AssistantMessage, Json, ToolMessage
from teambus_protocol.schema.text import json_text, one_line, printable

SessionName = Annotated[str, typer.Argument(metavar="SESSION")]


@command
async def list_sessions(
    team: AnyTeam = None,
    search: Search = "",
    user: OfUser = None,
    label: Labels = None,
    limit: Limit = 50,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """List sessions, the most recently used first."""
    async with Client(nats) as client:
        found = client.sessions(team, search=search, labels=labels_from(label), user_id=user)
        rows = await first(client, team, limit, found)
    table: list[tuple[str, ...]] = [
        (r.session_id, r.team, r.agent_name, r.status + ", banned" * r.banned, clock(r.at)) for r in rows
    ]
    table = [(*cells, one_line(row.title, 40)) for cells, row in zip(table, rows, strict=True)]
    print_rows(
        rows, as_json, "SESSION, TEAM, AGENT, STATUS, LAST USED, FIRST MESSAGE", table, "There are no such sessions."
    )


@command
async def show(team: TeamName, session: SessionName, as_json: AsJson = False, nats: Nats = None) -> None:
    """Print a session's active agent, stack, context and conversation."""
    async with Client(nats) as client:
        found = client.session(team, session)
        name, stack = await found.get_agent_name(), await found.get_navigation_stack()
        context, banned = await found.get_context(), await found.is_banned()
        history = await found.history(attachment_data=False)
        labels, user_id = await found.get_labels(), await found.get_user_id()
    if as_json:
        about: Json = {"session_id": session, "team": team, "agent_name": name, "navigation_stack": stack}
        about["user_id"] = user_id
        return print_json(about | {"context": context, "banned": banned, "labels": labels, "history": history})
    lines = [f"Active agent: {name}" + " (the session is banned)" * banned, f"Stack: {' > '.join(stack) or 'empty'}"]
    lines += [f"User: {user_id}"] if user_id else []
    lines += [f"Labels: {', '.join(f'{name}={value}' for name, value in labels.items())}"] if labels else []
    lines += [f"Context: {json_text(context)}", ""] if context else [""]
    for message in history:
        if isinstance(message, ToolMessage):
            lines.append(f"  {message.name} gave: {one_line(message.content, 200)}")
        elif isinstance(message, AssistantMessage):
            lines += [f"{message.agent_name}: {message.content}"] if message.content else []
            lines += [f"  {message.agent_name} calls {call.name}" for call in message.calls]
        else:
            lines.append(f"user: {message.content}")
            lines += [f"  {mention(message.attachments)}"] if message.attachments else []
    return print(printable("\n".join(lines)))


@command
async def switch(team: TeamName, session: SessionName, agent: str, nats: Nats = None) -> None:
    """Make a member the active agent."""
    async with Client(nats) as client:
        await (found := client.session(team, session)).set_agent_name(agent)
        print(printable(await found.get_agent_name()))


@command
async def back(team: TeamName, session: SessionName, nats: Nats = None) -> None:
    """Go back to the previous agent, and print its name."""
    async with Client(nats) as client:
        print(printable(await client.session(team, session).navigation_pop()))


@command
async def emit(team: TeamName, session: SessionName, message: str, nats: Nats = None) -> None:
    """Send a message to whoever follows the session."""
    async with Client(nats) as client:
        await client.session(team, session).emit(message_from(message))


@command
async def fork(
    team: TeamName,
    session: SessionName,
    at: Annotated[str | None, typer.Option(metavar="TASK", help="By default the last finished task.")] = None,
    to: Annotated[str | None, typer.Option(metavar="SESSION", help="The new id. By default a random one.")] = None,
    nats: Nats = None,
) -> None:
    """Start a new session from the end of one of this one's tasks, and print its id."""
    async with Client(nats) as client:
        print(printable((await client.session(team, session).fork(at, session_id=to)).id))


@command
async def ban(team: TeamName, session: SessionName, nats: Nats = None) -> None:
    """Refuse the session's tasks from now on."""
    async with Client(nats) as client:
        await client.session(team, session).ban()


@command
async def unban(team: TeamName, session: SessionName, nats: Nats = None) -> None:
    """Lift a ban."""
    async with Client(nats) as client:
        await client.session(team, session).unban()


@command
async def export(
    team: TeamName,
    session: SessionName,
    full: Annotated[bool, typer.Option("--full", help="Write all that is stored, for `teambus replay`.")] = False,
    nats: Nats = None,
) -> None:
    """Write the session's events as JSON Lines."""
    if full:
        from teambus.replay.run import export_session

        print(*await export_session(nats, team, session), sep="\n")
        return
    async with Client(nats) as client:
        async for event in client.session(team, session).events(follow=False):
            print_json(event)


@command
async def delete(
    team: AnyTeam = None,
    session: Annotated[str | None, typer.Argument(metavar="[SESSION]")] = None,
    user: OfUser = None,
    label: Labels = None,
    nats: Nats = None,
) -> None:
    """Cancel a session's tasks, and erase all that is stored of it. With --user or --label, do so for all of theirs."""
    labels = labels_from(label)
    if (session is None) != bool(labels or user is not None):
        raise InvalidInput("Give either TEAM and SESSION, or --user ID, or --label NAME=VALUE.")
    async with Client(nats) as client:
        if team is not None and session is not None:
            await client.session(team, session).delete()
            return say("Deleted.")
        rows, unserved = await first(client, team, 0, client.sessions(team, labels=labels, user_id=user)), []
        for row in rows:
            try:
                with contextlib.suppress(NotFound):  # Someone else was quicker.
                    await client.session(row.team, row.session_id).delete()
            except TeamUnavailable:
                unserved.append(row.team)
    say(f"Deleted {len(rows) - len(unserved)} session{'s' * (len(rows) - len(unserved) != 1)}.")
    if unserved:
        teams = ", ".join(sorted(set(unserved)))
        raise TeamUnavailable(
            f"{len(unserved)} more are left, since no coordinator serves {teams}. Start it, and repeat."
        )
    return None


COMMANDS: dict[str, Callable[..., None]] = {
    "list": list_sessions,
    **{function.__name__: function for function in (show, switch, back, emit, fork, ban, unban, export, delete)},
}
