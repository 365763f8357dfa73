"""Choosing what a model is shown of earlier tasks, so that they take no more of its prompt than their room.

A provider charges little for the part of a prompt that repeats an earlier one. So what is left out changes seldom, and
then by a lot:

1. A conversation that takes under half of its room is shown whole.
2. After that, the long results of colleagues' tools are shortened as soon as their task has ended.
3. The agent's own long results stay until they take a third of the room, or two tasks in a row have gone without it.
   All but the last task's are then shortened.
4. When the rest no longer fits, a summary takes the place of all but the latest quarter of it.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from teambus_protocol.schema.earlier import Summary
from teambus_protocol.schema.messages import AssistantMessage, Message, ToolMessage
from teambus_protocol.schema.sent import Abridgement
from teambus_worker.agent.past import Past, PastTask
from teambus_worker.models.base import Note
from teambus_worker.models.compaction import ATTACHMENT_BYTES, ENVELOPE_BYTES
from teambus_worker.models.lenient_json import encode

LONG_RESULT_CHARS = 1000
_START_CHARS, _END_CHARS = 250, 100
_SHORTENED_BYTES = _START_CHARS + _END_CHARS + 90


class Size(NamedTuple):
    """Of one task as one agent is shown it, in bytes."""

    shortened: int
    own_bulk: int
    """What the agent's own long results add to that when they are whole."""
    others_bulk: int
    took_part: bool

    @property
    def whole(self) -> int:
        return self.shortened + self.own_bulk + self.others_bulk


class Candidates:
    """The tasks that may be shown as they are: those from `first` on, which the summary does not cover."""

    def __init__(self, agent: str, tasks: Sequence[PastTask], first: int, summary: Summary, room: int) -> None:
        self._sizes = [_size_of(task, agent) for task in tasks]
        self._first, self._summary, self._room = first, summary, room
        self._free = room - min(len(summary.text), room // 4)
        self._is_short = first == 0 and sum(size.whole for size in self._sizes) <= room // 2

    def summary_should_cover(self) -> int:
        """Returns how many tasks that is. If the summary covers as many already, none is to be written."""
        sizes, room = self._sizes, self._room
        has_gap = self._first > self._summary.covers
        own_bulk = sum(size.own_bulk for size in _latest(sizes, self._tasks_with_whole_results(sizes)))
        if not has_gap and sum(size.shortened for size in sizes) + min(own_bulk, room // 3) <= self._free:
            return self._summary.covers
        kept = _how_many_fit(sizes, room // 4) or _how_many_fit(sizes[-1:], room * 3 // 4)
        if has_gap:  # The history has reached its limit on messages, and from now on loses a task with each new one.
            kept = min(kept, (len(sizes) + 1) // 2)
        return self._first + len(sizes) - kept

    def abridgement(self) -> Abridgement:
        sizes = _latest(self._sizes, _how_many_fit(self._sizes, self._free))
        if self._is_short:
            return Abridgement(shown=len(sizes))
        free = self._free - sum(size.shortened for size in sizes)
        whole = self._tasks_with_whole_results(sizes)
        while whole and sum(size.own_bulk for size in _latest(sizes, whole)) > free:
            whole = 1 if whole > 1 else 0
        is_any_shortened = any(size.others_bulk for size in sizes) or any(
            size.own_bulk for size in sizes[: len(sizes) - whole]
        )
        return Abridgement(shown=len(sizes), with_own_results=whole if is_any_shortened else None)

    def _tasks_with_whole_results(self, sizes: Sequence[Size]) -> int:
        """It goes through the tasks as they came, so each later turn finds the same places to shorten at."""
        count = bulk = absent_for = 0
        for size in sizes:
            count, bulk = count + 1, bulk + size.own_bulk
            absent_for = 0 if size.took_part else absent_for + 1
            if bulk > self._room // 3 or absent_for > 1:
                count, bulk = 1, size.own_bulk
        return count


async def abridged(past: Past, agent: str, abridgement: Abridgement, note: str) -> list[Message]:
    """Returns the turn's history as its model is to have it. `note` stands for the tasks that are not shown."""
    tasks = await past.tasks(past.count - abridgement.shown, past.count)
    if (whole := abridgement.with_own_results) is not None:
        tasks = [shortened(task, but_for=agent if n >= len(tasks) - whole else None) for n, task in enumerate(tasks)]
    return [*([Note(note)] if note else []), *chain(*tasks), *past.current]


def shortened(task: PastTask, *, but_for: str | None = None) -> PastTask:
    """The task with its long results cut to their two ends, except for those of that agent's calls."""
    return [
        _shortened_result(message) if isinstance(message, ToolMessage) and caller != but_for else message
        for caller, message in _with_callers(task)
    ]


def _shortened_result(result: ToolMessage) -> ToolMessage:
    if (length := len(text := result.content)) <= LONG_RESULT_CHARS:
        return result
    gap = f'[Shortened from {length:,} characters. To read it all, recall "{result.call_id}".]'
    return replace(result, content=f"{text[:_START_CHARS]}\n{gap}\n{text[-_END_CHARS:]}")


def _size_of(task: PastTask, agent: str) -> Size:
    rest = own_bulk = others_bulk = 0
    for caller, message in _with_callers(task):
        text = message.content
        size = len(text) if text.isascii() else len(text.encode())
        if isinstance(message, ToolMessage) and len(text) > LONG_RESULT_CHARS:
            if caller == agent:
                own_bulk += size - _SHORTENED_BYTES
            else:
                others_bulk += size - _SHORTENED_BYTES
            size = _SHORTENED_BYTES
        elif isinstance(message, AssistantMessage) and caller == agent and (message.calls or message.extra):
            size += len(encode([message.calls, message.extra]))
        elif isinstance(message, AssistantMessage):  # Of a colleague's calls, a model is told only the arguments.
            size += sum(len(encode(call.arguments)) for call in message.calls if call.arguments)
        rest += size + ENVELOPE_BYTES + ATTACHMENT_BYTES * len(message.attachments)
    took_part = any(isinstance(message, AssistantMessage) and message.agent_name == agent for message in task)
    return Size(rest, own_bulk, others_bulk, took_part)


def _with_callers(task: PastTask) -> Iterator[tuple[str, Message]]:
    """Yields each message with the name of the agent that replied last. For a result, that one made the call."""
    caller = ""
    for message in task:
        if isinstance(message, AssistantMessage):
            caller = message.agent_name
        yield caller, message


def _how_many_fit(sizes: Sequence[Size], room: int) -> int:
    """Of the latest tasks, when they are shortened."""
    for count, size in enumerate(reversed(sizes)):
        room -= size.shortened
        if room < 0:
            return count
    return len(sizes)


def _latest(sizes: Sequence[Size], count: int) -> Sequence[Size]:
    return sizes[len(sizes) - count :]
