"""A workflow's function in a replay.

It is given its whole recorded history at once, as after a crash. So its steps, waits, signals and timers end as they
did, in the same order. Only its members work again, and it is held at the place where each one's answer came.
"""

import time
from collections.abc import Callable, Iterator

from teambus.replay.playback import ThreadPlayback
from teambus.replay.recording import RecordedThread
from teambus.replay.turn import ReplayedTurn
from teambus_protocol.schema import step_results
from teambus_protocol.schema.calls import Delegation, MemberCall, QuestionWait, SignalWait
from teambus_protocol.schema.messages import ToolMessage
from teambus_protocol.schema.steps import WorkflowStep
from teambus_protocol.schema.turns import Answered, Outcome, Suspended
from teambus_protocol.storage.journal import TurnHalted
from teambus_worker.workflow.execution import Execution, RequestKind, Work
from teambus_worker.workflow.history import Item, key_of
from teambus_worker.workflow.leader import OpenWorkflow, outcome_of


class ReplayedWorkflow(Execution):
    def __init__(self, code: OpenWorkflow, playback: ThreadPlayback, replayed: RecordedThread) -> None:
        super().__init__()
        self._code, self._playback, self._recorded, self._replayed = code, playback, playback.recorded, replayed
        self._to_open: list[Delegation] = []
        self._opened: set[str] = set()
        self._refused: set[str] = set()
        self._latest: Item | None = None
        self._changes: list[str] = []

    async def take_turn(self, active: ReplayedTurn) -> Outcome:
        self.active = active
        if self.main is None:
            await self._begin(active)
        if "cancel" in self._replayed.given and not self.history.cancel and not self.has_ended:
            return Answered("")  # The real one was stopped before it had done anything.
        while not self.has_ended:
            self._take_warnings()
            if changes := self._changes_to_calls(active):
                return changes
            item, hand_over = min(self._usable_items(), key=lambda usable: usable[0].position, default=(None, None))
            if not (item and hand_over and self._has_come(item)):
                if refused := self._calls_that_were_refused():
                    return refused
                self.fail_if_stuck()
                if self.has_ended:
                    break
                raise TurnHalted
            if step := self._recorded.steps.get(item.message.call_id):  # It may have changed the context.
                await active.record(step)
            self._check_order(item)
            hand_over()
        self._take_warnings()
        return await outcome_of(self, active, time.time())

    async def result_of(self, kind: RequestKind, name: str, call_id: str, work: Callable[[], Work]) -> ToolMessage:
        if (
            call_id in self._recorded.delegated
            and call_id not in self._opened
            and isinstance(call := work(), Delegation)
        ):
            self._opened.add(call_id)
            self._to_open.append(call)
        return await super().result_of(kind, name, call_id, work)

    def differences(self) -> Iterator[str]:
        result, state = self._playback.task.recording.result, self._recorded.last_state
        if misuse := self.loop.misuse:
            if not (result and result.error and str(misuse) in result.error.message):
                yield f"The workflow fails. {misuse}"
            return
        is_waiting = bool(not result and state and state.waits_for_a_step and not state.new_results)
        if is_waiting and self.main and self.main.done() and isinstance(error := self.main.result(), Exception):
            yield f"The workflow fails. {type(error).__name__}: {error}"
        if result and any(warning.code == "code_changed" for warning in result.warnings):
            return  # Its history was made by several versions, so none of them comes to all of it.
        yield from self._changes
        received = {request.name for request in self.requests if request.kind == "receive"}
        for name in sorted(name for name, signals in self.history.signals.items() if signals and name not in received):
            yield f"The workflow no longer waits for the signal {name!r}"
        was_stopped = bool(state and state.stop)
        if not_reached := list(dict.fromkeys(self.left_out() if was_stopped else self.not_reached())):
            yield f"The workflow does not come to these recorded steps: {', '.join(map(repr, not_reached))}"
        for wait in state.waits() if state and is_waiting else ():
            if isinstance(wait, SignalWait) and wait.name not in self.receivers:
                yield f"The workflow no longer waits for the signal {wait.name!r}"
        if is_waiting or (result and not self._playback.task.recording.interruptions):
            for request in self.pending.values():
                if request.work and request.call_id not in self._recorded.begun.keys() | self._refused:
                    yield f"A step has no recording: {request.name!r}"

    async def _begin(self, active: ReplayedTurn) -> None:
        state = self._recorded.last_state
        history = await active.session.read_results((*state.results, *state.new_results.values()) if state else ())
        for message in history[: len(history) - self._recorded.taken_back]:
            self.add(message)
        named = (call for call in self._recorded.begun.values() if call.name and not isinstance(call, SignalWait))
        begun = {key_of(call.name, call.call_id): call for call in named}
        self.begun = {key: call for key, call in begun.items() if key not in self.history.results}
        self._opened.update(active.turn.calls)  # A retry goes on with these.
        # The core cancels only a workflow that has stored something, and it is told of none of this one's waits.
        await active.record(WorkflowStep(step_results.note("replayed", None)))
        self._code.start(self, active)

    def _is_member_call(self, call_id: str) -> bool:
        return isinstance(self._recorded.begun.get(call_id), MemberCall)

    def _has_come(self, item: Item) -> bool:
        """A member's answer, or a cancel, must first come in the replay. That answer takes the old one's place."""
        call_id = item.message.call_id
        is_cancel = item is self.history.cancel
        if not (is_cancel or (self._is_member_call(call_id) and call_id in self._recorded.given)):
            return True
        if (given := self._replayed.given.get(call_id)) and not is_cancel:
            item.message = given
        return given is not None

    def _changes_to_calls(self, active: ReplayedTurn) -> Suspended | None:
        at_work = {id for id, call in active.turn.calls.items() if call.is_pending and id in self._opened}
        withdrawn = tuple(each.call_id for each in self.requests if each.cancelled_at and each.call_id in at_work)
        calls, self._to_open = tuple(self._to_open), []
        self._opened.difference_update(withdrawn)
        return Suspended(calls, withdrawn, has_code_to_run=True) if calls or withdrawn else None

    def _calls_that_were_refused(self) -> Suspended | None:
        """A call that failed the task at a limit or a policy was never stored. The core is asked about it again."""
        result = self._playback.task.recording.result
        if (
            self._refused
            or self.is_cancelled
            or not (result and result.error and result.error.code in ("limit", "policy"))
        ):
            return None
        works = (request.work for request in self.pending.values() if request.call_id not in self._recorded.begun)
        calls = tuple(work for work in works if isinstance(work, Delegation | QuestionWait))
        self._refused.update(call.call_id for call in calls)
        return Suspended(calls, has_code_to_run=True) if calls else None

    def _check_order(self, item: Item) -> None:
        """The code that made the history comes to its steps and signals in the order stored."""
        if item.message.kind not in ("result", "signal") or item.is_optional:
            return
        if item.message.kind == "signal" and any(
            each.cancelled_at and each.name == item.message.name for each in self.requests
        ):
            return  # It came just as a wait for it was given up, and was kept for the next.
        if self._latest and self._latest.position > item.position:
            self._changes.append(f"{self._latest.message.name!r} now comes before {item.message.name!r}")
        else:
            self._latest = item

    def _take_warnings(self) -> None:
        for note in self.notes.unstored.values():
            if note.warning and note.warning.code == "code_changed" and note.warning.message not in self._changes:
                self._changes.append(note.warning.message)
