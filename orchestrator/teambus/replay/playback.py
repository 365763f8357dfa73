"""Finding a session's recordings in its log, and handing out the parts of one in order."""

from collections import Counter
from collections.abc import AsyncIterator, Container
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from teambus.coordinator.replay import Snapshot
from teambus.core.fold import apply
from teambus.core.state import State
from teambus.replay.recording import ImposedEnding, Interruption, RecordedThread, RecordedTurn, Recording, ThreadKey
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import Verdict
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.messages import ToolCall
from teambus_protocol.schema.steps import ModelStep, ToolStep
from teambus_protocol.storage.session_log import SessionLog

T = TypeVar("T")


async def recordings_in(log: SessionLog, wanted: Container[str] | None) -> AsyncIterator[Recording]:
    """Yields each task that began, or that the policy turned away. Raises `Damaged` at a gap in the log."""
    last = await log.last()
    state, previous, running = State(), 0, None
    async for seq, entry in log.read(until=last[0] if last else 0):
        if entry.snapshot:
            state = msgspec.json.decode(entry.snapshot, type=Snapshot).state
        elif not entry.writer or entry.previous != previous:
            raise Damaged("An entry of the session's log is missing, or cannot be read.")
        previous, was_banned = seq, state.memory.banned
        for position, change in enumerate(entry.changes):
            if running is None and (task_id := _task_that_begins(change, state)):
                # The refusal of this very task may have banned the session.
                past = _with_only(task_id, state if isinstance(change, c.TaskStarted) else _banned(state, was_banned))
                running = Recording(task_id, past) if wanted is None or task_id in wanted else None
            state = apply(state, change, seq, position)
            if running:
                running.take(change, state, entry.changes[position + 1 :])
                if running.result:
                    yield running
                if running.result or isinstance(change, c.SessionDeleted):
                    running = None
    if running:
        yield running


def _task_that_begins(change: c.Change, state: State) -> str | None:
    if isinstance(change, c.TaskStarted):
        return change.task_id
    if isinstance(change, c.TaskFinished) and not state.task and state.queue:
        result, (first, _) = change.result, state.queue[0]
        if result.error and result.error.code == "policy" and result.agent_name and first.task_id == result.task_id:
            return result.task_id
    return None


def _banned(state: State, banned: bool) -> State:
    return state.remembering(banned=banned)


def _with_only(task_id: str, state: State) -> State:
    queue = tuple(each for each in state.queue if each[0].task_id == task_id)
    return replace(state, queue=queue, scheduled=(), held=None, deletion=None)


class Playback:
    """How far a replay has got in a recording."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.epoch = 0
        self.differences: list[str] = []
        """Those that end the replay."""
        self.errors: list[str] = []
        """What went wrong beyond the end of the recording. It is no difference, but may explain one."""
        self._threads: dict[ThreadKey, ThreadPlayback] = {}

    def thread(self, key: ThreadKey) -> "ThreadPlayback":
        if key not in self._threads:
            self._threads[key] = ThreadPlayback(self, self.recording.threads.get(key) or RecordedThread())
        return self._threads[key]

    @property
    def next_interruption(self) -> Interruption | None:
        interruptions = self.recording.interruptions
        return interruptions[self.epoch] if self.epoch < len(interruptions) else None

    @property
    def is_cut_short(self) -> bool:
        """Whether this epoch ends before the task has run its course."""
        return bool(self.next_interruption) or self.recording.result is None

    @property
    def ends_at_a_limit(self) -> bool:
        cause = self.next_interruption and self.next_interruption.cause
        return isinstance(cause, ImposedEnding) and bool(cause.ending.error and cause.ending.error.code == "limit")

    def if_due(self, item: tuple[int, T] | None) -> T | None:
        return item[1] if item and item[0] <= self.epoch else None


class ThreadPlayback:
    def __init__(self, task: Playback, recorded: RecordedThread) -> None:
        self.task, self.recorded = task, recorded
        self.replies_used = Counter[str]()
        self.turns_used = Counter[str]()
        """Both by the agent's name."""
        self._twins: dict[str, str] = {}

    def next_reply(self, agent_name: str) -> ModelStep | None:
        replies, used = self.recorded.replies[agent_name], self.replies_used[agent_name]
        return self.task.if_due(replies[used] if used < len(replies) else None)

    def next_turn(self, agent_name: str) -> RecordedTurn | None:
        turns, used = self.recorded.turns[agent_name], self.turns_used[agent_name]
        return turns[used] if used < len(turns) and turns[used].epoch <= self.task.epoch else None

    def twin_of(self, call: ToolCall, *, is_question: bool = False) -> str | None:
        """Returns the id of the recorded call that this one repeats. A question may be worded anew."""
        if call.id not in self._twins:
            taken = set(self._twins.values())
            alike = (
                each.id
                for each in self.recorded.calls.values()
                if each.id not in taken and each.name == call.name and (is_question or each.arguments == call.arguments)
            )
            if (twin := call.id if call.id in self.recorded.calls else next(alike, None)) is None:
                return None
            self._twins[call.id] = twin
        return self._twins[call.id]

    def result_of(self, twin: str) -> ToolStep | None:
        return self.task.if_due(self.recorded.results.get(twin))

    def verdict_on(self, twin: str) -> Verdict | None:
        return self.task.if_due(self.recorded.verdicts.get(twin))
