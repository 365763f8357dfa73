"""A turn in a replay. It runs no tool, and a member that is not a local model is played from the recording.

A turn that has used up its recording raises `TurnHalted`. The driver keeps its steps, and may go on with it later.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import msgspec
from msgspec.structs import replace

from teambus.replay.playback import ThreadPlayback
from teambus.replay.recording import RecordedTurn, described
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import CodeCall
from teambus_protocol.schema.errors import ModelError
from teambus_protocol.schema.events import Progress, StoredEvent
from teambus_protocol.schema.messages import ToolCall, current_request, unanswered
from teambus_protocol.schema.results import NO_USAGE, Failure, Usage
from teambus_protocol.schema.sent import Target
from teambus_protocol.schema.steps import FunctionStep, ModelStep, Step, ToolStep
from teambus_protocol.schema.text import one_line
from teambus_protocol.schema.turns import Answered, Failed, Outcome, Suspended, Transferred
from teambus_protocol.storage.journal import Journal, Record, TurnHalted
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.progress import ProgressPublisher
from teambus_worker.models.base import Completion, ModelRequest, TextSink
from teambus_worker.models.scripted import ScriptedModel

current_turn = ContextVar["ReplayedTurn"]("current_turn")


class MemoryJournal(Journal):
    async def append(self, record: Record, *, connected_at: float | None = None) -> None:
        self._take(record)

    async def is_fenced(self) -> bool:
        return False


class Unwatched(ProgressPublisher):
    def __init__(self) -> None:
        pass

    def add(self, key: str, progress: Progress) -> None:
        pass

    def announce(self, key: str, coordinator: str, news: StoredEvent) -> None:
        pass

    async def flush(self) -> None:
        pass


class ReplayedTurn(ActiveTurn):
    playback: ThreadPlayback
    models_are_recorded: bool

    @property
    def tracer(self) -> None:
        """Its spans would land in the trace of the real task."""

    async def record_call_started(self, call: CodeCall) -> None:
        """No code runs unless this returns, and it never does. The call gets its recorded result instead."""
        made = ToolCall(call.call_id, call.name, call.arguments or {})
        if (twin := self.playback.twin_of(made)) is None:
            self.playback.task.differences.append(f"A call has no recording: {described(self.turn.agent_name, made)}")
        elif twin in self.playback.recorded.approvals and not self.verdict(call.call_id):
            self.playback.task.differences.append(
                f"A call now needs no approval: {described(self.turn.agent_name, made)}"
            )
        if twin and (step := self.playback.result_of(twin)):
            await self.record(replace(step, message=replace(step.message, call_id=call.call_id)))
        else:
            self._journal.halted = True
        raise TurnHalted

    async def check_spending(self, unrecorded: Usage = NO_USAGE) -> None:
        """This comes before each model call. A live model, too, stops where the real task was cut short."""
        task, reply = self.playback.task, self.playback.next_reply(self.turn.agent_name)
        if not (reply and task.ends_at_a_limit):  # Calls that were in flight together can all pass a limit.
            await super().check_spending(unrecorded)
        if reply is None and (self.models_are_recorded or task.is_cut_short):
            raise TurnHalted

    async def record(self, step: Step, then_starting: Sequence[CodeCall] = ()) -> None:
        if type(step) is ModelStep:
            self.playback.replies_used[self.turn.agent_name] += 1
        elif type(step) is ToolStep and step.started and self._was_cut_short_before(step.message.call_id):
            self.playback.task.errors.append(step.message.content)
            self._journal.halted = True
            raise TurnHalted
        await super().record(step)

    def _was_cut_short_before(self, call_id: str) -> bool:
        """A call that is refused runs no code, and yet the real turn may not have got as far as refusing it."""
        call = next((each for each in unanswered(self.messages) if each.id == call_id), None)
        if call is None or not self.playback.task.is_cut_short:
            return False
        twin = self.playback.twin_of(call)
        return twin is not None and self.playback.result_of(twin) is None

    async def count_failed_call(self, usage: Usage) -> None:
        self.playback.replies_used[self.turn.agent_name] += 1
        await super().count_failed_call(usage)

    async def _submit_for_code(self, *_: Any) -> str:
        """A function that writes instructions, or a rule of approval, does run."""
        return "replayed"


class RecordedModel(ScriptedModel):
    def __init__(self) -> None:
        super().__init__([], id="recorded")

    def _unpriced(self) -> list[str]:
        return []

    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        step = current_turn.get().playback.next_reply(request.agent_name)
        assert step
        request.record.begin(Target(self.id), as_stored=step.sent is None or step.sent.as_stored)
        if step.feedback and not (step.rejected or step.message.content):
            request.record.unused = step.usage
            raise ModelError(step.feedback.removeprefix(f"The model of {request.agent_name} failed. "))
        completion = Completion(usage=step.usage)
        completion.message = step.message
        return completion


async def play_recorded_turn(active: ReplayedTurn) -> Outcome:
    """Stands in for a function agent or a remote member. Its answer holds only for the request that it was given."""
    name, playback = active.turn.agent_name, active.playback
    while turn := playback.next_turn(name):
        request = current_request(active.history)
        if not request.startswith(turn.request):  # A long one has parts that are stored apart.
            playback.task.differences.append(f"{name} has no recorded answer to: {one_line(request, 300)}")
            break
        playback.turns_used[name] += 1
        if not turn.ended.steps and (earlier := active.earlier_answer()):
            active.add(earlier)
        for step in turn.ended.steps:
            await active.record(step)
        if outcome := _outcome_of(turn, active):
            return outcome
    raise TurnHalted


def _outcome_of(turn: RecordedTurn, active: ActiveTurn) -> Outcome | None:
    """None if the turn was cut short."""
    last, thread_id = active.steps[-1] if active.steps else None, turn.ended.thread
    ours = [each for each in turn.followed_by if not isinstance(each, c.ThreadChange) or each.thread == thread_id]
    if isinstance(last, FunctionStep) and last.error:
        return Failed(last.error)
    if isinstance(last, ToolStep | FunctionStep) and last.transfer:
        target = next((each for each in active.turn.transfer_targets if each.name == last.transfer), None)
        return Transferred(target) if target else Failed(Failure("agent", f"{last.transfer} is not in the team."))
    if waits := tuple(change.call for change in ours if isinstance(change, c.CallOpened)):
        return Suspended(waits)
    is_reply = isinstance(last, FunctionStep) or (isinstance(last, ModelStep) and not last.rejected)
    if last and is_reply and not getattr(last.message, "calls", ()):
        return Answered(last.message.content, _output_in(turn.followed_by))
    errors = (_error_in(change) for change in ours)
    return next((Failed(error) for error in errors if error and error.code in ("agent", "model")), None)


def _error_in(change: c.Change) -> Failure | None:
    if isinstance(change, c.MemberReturned):
        return change.response.error
    return change.result.error if isinstance(change, c.TaskFinished) else None


def _output_in(changes: Sequence[c.Change]) -> Any:
    for change in changes:
        if isinstance(change, c.TaskFinished):
            return change.result.output
        if isinstance(change, c.StepEnded) and change.result.kind == "result" and not change.result.error:
            return msgspec.json.decode(change.result.content)["output"]
    return None
