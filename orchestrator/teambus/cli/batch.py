"""`teambus submit --file`: many tasks, a bounded number at once, with results in the file's order."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import anyio
import typer
from anyio.streams.memory import MemoryObjectSendStream

from teambus import Client, TaskHandle
from teambus.cli.console import print_json, say
from teambus.cli.task_file import Row, check_file, read_rows
from teambus.local.loop import first_error
from teambus_protocol.schema.errors import InvalidInput, TaskConflict, TaskError, WaitTimeout
from teambus_protocol.schema.ids import digest, new_id
from teambus_protocol.schema.limits import MAX_ID_CHARS, check_id
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.text import printable

RESULTS_HELD_BACK = 1000
"""How far the others may get ahead of a slow task whose result must be printed first."""
_EXIT_STATUS = {"conflict": 2, "timeout": 4, "failed": 1, "cancelled": 1}


@dataclass(frozen=True)
class Batch:
    team: str
    file: Path
    name: str | None
    session: str | None
    options: Json
    """For each task's `submit`."""
    concurrency: int
    retry_failed: bool
    detach: bool
    timeout: float | None
    as_json: bool

    async def run(self, client: Client) -> None:
        total = check_file(self.file)
        name = new_id()[:8] if self.name is None else check_id("batch's name", self.name)
        counts = Counter[str]()
        async with client:
            await client.team(self.team)
            if self.name is None:
                say(f"{total} tasks. If this is cut short, go on with --batch {name}.")
            send, receive = anyio.create_memory_object_stream[anyio.Future[Json]](RESULTS_HELD_BACK + self.concurrency)
            with first_error(), _progress(total) as advance, receive:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._submit_all, client, name, send)
                    async for outcome in receive:
                        self._print(line := await outcome)
                        counts[line["status"]] += 1
                        advance()
        say(", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
        raise typer.Exit(next((status for kind, status in _EXIT_STATUS.items() if counts[kind]), 0))

    async def _submit_all(
        self, client: Client, name: str, outcomes: MemoryObjectSendStream[anyio.Future[Json]]
    ) -> None:
        """One at a time, so that the rows of a session are accepted in their order."""
        slots = anyio.Semaphore(self.concurrency)

        async def wait(handle: TaskHandle, about: Json, outcome: anyio.Future[Json]) -> None:
            try:
                fields = (await handle.result(self.timeout)).to_dict()
            except TaskError as error:
                fields = error.result.to_dict()
            except WaitTimeout as error:
                fields = _unanswered("timeout", str(error))
            slots.release()
            outcome.return_value = about | fields

        async with outcomes, anyio.create_task_group() as group:
            for row in read_rows(self.file):
                outcome = anyio.Future[Json]()
                await outcomes.send(outcome)
                about: Json = {"line": row.line, "id": row.id, "task_id": _task_id(name, row)}
                if not self.detach:
                    await slots.acquire()
                try:
                    session = row.session or self.session
                    handle = await client.submit(
                        self.team, row.message, session_id=session, task_id=about["task_id"], **self.options
                    )
                    if self.name is not None:
                        handle = await handle.latest()
                        if self.retry_failed and await handle.status() == "failed":
                            handle = await _retried(handle, row)
                except TaskConflict:
                    slots.release()
                    cause = f"Line {row.line} differs from the row that batch {name!r} ran. Use another --batch name."
                    outcome.return_value = about | _unanswered("conflict", cause)
                    continue
                about |= {"task_id": handle.task_id, "session_id": handle.session_id}
                if self.detach:
                    outcome.return_value = about | {"status": "submitted"}
                else:
                    group.start_soon(wait, handle, about, outcome)

    def _print(self, outcome: Json) -> None:
        if self.as_json:
            return print_json(outcome)
        for warning in outcome.get("warnings", ()):
            say(f"Line {outcome['line']}: warning ({warning['code']}): {warning['message']}")
        text = outcome["task_id"] if outcome["status"] == "submitted" else outcome.get("content", "")
        if outcome["status"] not in ("done", "submitted"):
            text = f"[{outcome['status']}] {(outcome.get('error') or {}).get('message', '')}"
        return print(printable(text).replace("\n", "\\n"), flush=True)


async def _retried(handle: TaskHandle, row: Row) -> TaskHandle:
    """Returns the retry, or the failed task itself if that cannot safely go on. The other rows are still retried."""
    try:
        return await handle.retry()
    except InvalidInput as refusal:
        say(f"Line {row.line}: {refusal}")
        return handle


def _unanswered(why: str, message: str) -> Json:
    return {"status": why, "error": {"code": why, "message": message}}


def _task_id(batch: str, row: Row) -> str:
    """The two separators keep a row's own id from meeting another row's line number, or another batch's id."""
    scope = batch.replace("%", "%25").replace("/", "%2F").replace("#", "%23")
    plain = f"{scope}#{row.line}" if row.id is None else f"{scope}/{row.id}"
    return plain if len(plain) <= MAX_ID_CHARS else digest(plain)


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        bar = progress.add_task("", total=total)
        yield lambda: progress.advance(bar)
