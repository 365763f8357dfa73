"""What differs between a task and its replay."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from teambus.replay.recording import RecordedThread, Recording
from teambus_protocol.schema.results import NO_USAGE, Failure, Usage, plain
from teambus_protocol.schema.text import json_text, one_line


class TaskRun(Struct, frozen=True, kw_only=True):
    """What a task did, in reality or in its replay."""

    status: Literal["done", "failed", "cancelled", "unfinished"] = "unfinished"
    route: list[str] = []
    calls: list[str] = []
    content: str = ""
    output: Any = None
    error: Failure | None = None
    usage: Usage = NO_USAGE


class ReplayRow(Struct, frozen=True, kw_only=True):
    task_id: str
    session_id: str
    verdict: Literal["same", "different"]
    differences: list[str] = []
    message: str = ""
    """The beginning of the task's request."""
    before: TaskRun = TaskRun()
    after: TaskRun = TaskRun()

    def to_dict(self) -> dict[str, Any]:
        return plain(self)


def compared(
    session_id: str, recorded: Recording, replayed: Recording, found_in_running: list[str], errors: list[str]
) -> ReplayRow:
    before, after = _run_in(recorded), _run_in(replayed)
    # A replay that stopped for lack of a recording has not left out what would have followed.
    has_stopped = bool(found_in_running) and replayed.result is None
    differences = [*_in_moves(recorded, replayed, has_stopped=has_stopped), *found_in_running]
    if not has_stopped:
        differences += _in_endings(before, after)
    if differences:
        differences += (f"It now meets this: {error}" for error in errors)
    if differences and recorded.has_lost_steps:
        differences.append("The store has lost some of this task's steps, so its recording is not whole.")
    return ReplayRow(
        task_id=recorded.task_id,
        session_id=session_id,
        verdict="different" if differences else "same",
        differences=list(dict.fromkeys(differences)),
        message=one_line(recorded.past.queue[0][0].message, 200),
        before=before,
        after=after,
    )


def _run_in(recording: Recording) -> TaskRun:
    route, calls = ([move.text for move in recording.moves if move.kind == kind] for kind in ("route", "call"))
    if (result := recording.result) is None:
        return TaskRun(route=route, calls=calls, usage=recording.usage)
    return TaskRun(
        status=result.status,
        route=route,
        calls=calls,
        content=result.content,
        output=result.output,
        error=result.error,
        usage=result.usage,
    )


def _in_moves(recorded: Recording, replayed: Recording, *, has_stopped: bool) -> Iterator[str]:
    for key in dict.fromkeys([*recorded.threads, *replayed.threads]):
        threads = [each.threads.get(key) or RecordedThread() for each in (recorded, replayed)]
        old, new = ([move.text for move in each.moves if move.kind == "route"] for each in threads)
        is_reordered = Counter(old) == Counter(new) and _has_code_as_leader(threads[0])
        if new != (old[: len(new)] if has_stopped else old) and not is_reordered:
            yield f"The route was {', '.join(old) or 'direct'}; it is now {', '.join(new) or 'direct'}"
        old, new = ([move.text for move in each.moves if move.kind == "call"] for each in threads)
        yield from (f"A call is new: {text}" for text in Counter(new) - Counter(old))
        if not has_stopped:
            yield from (f"A call is no longer made: {text}" for text in Counter(old) - Counter(new))
        if old != new and Counter(old) == Counter(new):
            yield f"The calls come in another order: {'; '.join(new)}"


def _has_code_as_leader(thread: RecordedThread) -> bool:
    """The order in which a workflow's branches reach the coordinator is a matter of timing."""
    return bool(thread.begun)


def _in_endings(before: TaskRun, after: TaskRun) -> Iterator[str]:
    old, new = (f"{run.status} ({run.error.code})" if run.error else run.status for run in (before, after))
    if after.status == "unfinished" != before.status:
        yield f"The task was {old}; it now goes on beyond its recording"
    elif old != new:
        yield f"The status was {old}; it is now {new}" + (f": {after.error.message}" if after.error else "")
    elif before.output != after.output:
        yield f"The output was {json_text(before.output)}; it is now {json_text(after.output)}"
