"""Commands that publish tasks and read what became of them."""

import contextlib
import shlex
from collections.abc import AsyncGenerator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import typer

from teambus import Client, TaskHandle
from teambus.cli.batch import Batch
from teambus.cli.console import (
    AsJson,
    Labels,
    Nats,
    TeamName,
    Timeout,
    User,
    command,
    labels_from,
    message_from,
    print_json,
    say,
)
from teambus.cli.tables import AnyTeam, Limit, OfUser, Search, clock, first, print_rows
from teambus.terminal import describe, dollars, print_answer, print_warnings, show
from teambus_protocol.schema.attachments import check_attachments
from teambus_protocol.schema.errors import InvalidInput, TaskCancelled, TaskError, TaskFailed, WaitTimeout
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.limits import check_message, check_start_at, check_user
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.options import Priority, WhenBusy
from teambus_protocol.schema.results import Result, TaskStatus, WarningCode
from teambus_protocol.schema.text import one_line, printable

SessionId = Annotated[str | None, typer.Option("--session", metavar="S", help="The session. By default a new one.")]
TaskId = Annotated[str | None, typer.Option("--id", help="The task's id. Submitted twice, it is one task.")]
Task = Annotated[str, typer.Argument(metavar="ID")]
Attach = Annotated[list[Path] | None, typer.Option(metavar="FILE", help="An image or a document. Repeatable.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the task's id, and do not wait.")]


@command
async def submit(
    team: TeamName,
    text: Annotated[str | None, typer.Argument(help="The task; - reads it from stdin.")] = None,
    session: SessionId = None,
    id: TaskId = None,
    detach: Detach = False,
    timeout: Timeout = None,
    file: Annotated[Path | None, typer.Option(metavar="F", help="Many tasks, from .txt, .jsonl or .csv.")] = None,
    batch: Annotated[str | None, typer.Option(metavar="NAME", help="With --file: a rerun repeats nothing.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="With --file: tasks at once.")] = 32,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="With --batch: retry its failed rows.")] = False,
    priority: Annotated[Priority | None, typer.Option(help="By default normal, and low for --file.")] = None,
    when_busy: Annotated[WhenBusy, typer.Option(help="With steer, it joins the session's running task.")] = "queue",
    start_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="As 2026-12-31T09:00+01:00, or Unix seconds.")
    ] = None,
    user: User = None,
    label: Labels = None,
    attach: Attach = None,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """Publish a task, or a file of tasks, and wait for the answer."""
    if (text is None) == (file is None):
        raise InvalidInput('Give either the task, as in `teambus submit TEAM "text"`, or --file.')
    if (id is not None) if file else (batch is not None):
        raise InvalidInput("--id goes with one task, and --batch with --file.")
    if retry_failed and batch is None:
        raise InvalidInput("--retry-failed needs the --file and the --batch name of the earlier run.")
    if when_busy == "steer" and (file or session is None):
        raise InvalidInput("--when-busy steer sends one message to a running task. Give --session, and no --file.")
    options: Json = {"priority": priority or ("low" if file else "normal"), "labels": labels_from(label)}
    options["user_id"] = check_user(user)
    options["start_at"] = None if start_at is None else check_start_at(_time_in(start_at))
    options["attachments"] = check_attachments(attach or ())
    if file:
        many = Batch(team, file, batch, session, options, concurrency, retry_failed, detach, timeout, as_json)
        return await many.run(Client(nats))
    message = message_from(text or "")
    options["when_busy"] = when_busy
    if not attach:
        check_message(message)
    async with Client(nats) as client:
        if not detach:
            events = client.stream(team, message, session_id=session, task_id=id, timeout=timeout, **options)
            return await report(events, as_json)
        handle = await client.submit(team, message, session_id=session, task_id=id, **options)
    return _print_id(handle, as_json)


def _time_in(text: str) -> datetime | float:
    for read in float, datetime.fromisoformat:
        with contextlib.suppress(ValueError):
            return read(text.strip())
    raise InvalidInput(f"--start-at takes a time such as 2026-12-31T09:00+01:00, or Unix seconds, not {text!r}.")


def _print_id(handle: TaskHandle, as_json: bool) -> None:
    if as_json:
        print_json({"task_id": handle.task_id, "session_id": handle.session_id})
    else:
        print(printable(handle.task_id))


@command
async def retry(
    id: Task,
    force: Annotated[bool, typer.Option("--force", help="Even if a workflow ran steps after the failure.")] = False,
    detach: Detach = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """Go on from where a failed task stopped, as a new task, and wait for the answer."""
    async with Client(nats) as client:
        handle = await client.task(id).retry(force=force)
        if detach:
            return _print_id(handle, as_json)
        say(f"Going on as task {one_line(handle.task_id, 256)}.")
        return await report(handle.events(timeout), as_json)


@command
async def send(
    id: Task,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    value: Annotated[str, typer.Argument(metavar="[JSON]")] = "null",
    key: Annotated[str | None, typer.Option(help="A later signal with this name and key is dropped.")] = None,
    nats: Nats = None,
) -> None:
    """Send a signal to a workflow's task."""
    try:
        parsed = msgspec.json.decode(value)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        example = """'{"carrier": "DHL"}', or '"text"'"""
        raise InvalidInput(f"The signal's value must be JSON, such as {example}. {error}.") from None
    async with Client(nats) as client:
        await client.task(id).send(name, parsed, key=key)
    say("Sent.")


@command
async def result(
    id: Task,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the task ends.")] = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """Print a task's result. If it has none yet, and without --wait, the exit status is 4."""
    async with Client(nats) as client:
        handle = client.task(id)
        view = await handle.view()
        if view.result:
            conclude(view.result, as_json)
        elif wait or timeout is not None:
            await report(handle.events(timeout), as_json)
        else:
            if as_json:
                print_json({"status": view.status, "task_id": id, "session_id": handle.session_id})
            say(f"The task is {view.status.replace('_', ' ')}. Add --wait to wait for its result.")
            raise typer.Exit(4)


@command
async def cancel(id: Task, nats: Nats = None) -> None:
    """Cancel a task. Its finished steps are kept."""
    async with Client(nats) as client:
        handle = client.task(id)
        await handle.cancel()
        status = await handle.status()
    ended = {
        "cancelled": "Cancelled.",
        "done": "The task had already finished.",
        "failed": "The task had already failed.",
    }
    say(ended.get(status, "The cancellation is stored, and takes effect when a coordinator is up."))


@command
async def tasks(
    team: AnyTeam = None,
    session: Annotated[str | None, typer.Option(metavar="S", help="Only this session's.")] = None,
    search: Search = "",
    status: Annotated[TaskStatus | None, typer.Option(help="`waiting` matches approvals too.")] = None,
    warning: Annotated[Literal["any", WarningCode] | None, typer.Option(help="Only those with one.")] = None,
    user: OfUser = None,
    label: Labels = None,
    limit: Limit = 50,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """List tasks, newest first."""
    async with Client(nats) as client:
        labels = labels_from(label)
        found = client.tasks(
            team, session_id=session, search=search, status=status, warning=warning, labels=labels, user_id=user
        )
        rows = await first(client, team, limit, found)
        if not rows and team is not None and session is not None:
            await client.session(team, session).get_agent_name()
    table = []
    for row in rows:
        where, ending = (row.task_id, row.team, row.session_id), ", ".join([row.status, *row.warnings])
        table.append((*where, ending, clock(row.at), dollars(row.cost), one_line(row.message, 50)))
    print_rows(
        rows, as_json, "TASK, TEAM, SESSION, STATUS, SUBMITTED, COST, MESSAGE", table, "There are no such tasks."
    )


@command
async def events(
    team: TeamName,
    session: Annotated[str | None, typer.Option(metavar="S", help="Only this session's.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on printing new ones.")] = False,
    after: Annotated[str | None, typer.Option(metavar="CURSOR", help="Only those after the one with it.")] = None,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """Print a team's stored events, oldest first."""
    async with Client(nats) as client:
        source = None if session is None else client.session(team, session)
        found = source.events(follow=follow, after=after) if source else client.events(team, follow=follow, after=after)
        async for event in found:
            if event.id and as_json:
                print_json(event)
            elif event.id:
                said = event.result.status if event.result else describe(event) or event.content or event.agent_name
                ids = f"{one_line(event.session_id, 256)}  {one_line(event.task_id or '-', 256)}"
                line = f"{clock(event.at)}  {ids}  {event.type:<18}  {one_line(said or '', 200)}"
                print(line.rstrip(), flush=True)


async def report(events: AsyncGenerator[Event, None], as_json: bool, *, stops_team: bool = False) -> None:
    try:
        conclude(await show(events), as_json)
    except TaskError as error:
        conclude(error.result, as_json)
    except WaitTimeout as error:
        fate = "If its bus is kept, the task goes on when the team is up" if stops_team else "The task goes on"
        say(f"teambus: Stopped waiting. {fate}; fetch it with: teambus result --wait {shlex.quote(error.task_id)}")
        raise typer.Exit(4) from None


def conclude(result: Result, as_json: bool) -> None:
    if as_json:
        print_json(result)
    elif result.status == "done" or (result.error and result.error.code == "policy"):
        print_answer(result)
    if not as_json:
        print_warnings(result)
        if result.usage.cost:
            say(f"Cost: {dollars(result.usage.cost)}")
    if result.status != "done":
        say(f"teambus: {TaskCancelled(result) if result.status == 'cancelled' else TaskFailed(result)}")
        raise typer.Exit(1)
