"""Going on from a failed task: its threads are put back as they were before the failure, with their open calls.

What nobody has built upon is undone. That is a member's failure which its leader has not yet acted on, and the results
that the coordinator gave to calls in order to close them. Every step that a worker stored stays, and so does the
record of every call that began to run. Waits that had not ended begin again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from teambus.core.decision import Decision, Reread
from teambus.core.endings import finish_thread
from teambus.core.fold import apply
from teambus.core.state import ROOT, State, Task, Thread, descendants
from teambus.core.warnings import LOST_STEPS, added, of_steps
from teambus_protocol.schema import changes as c, step_results
from teambus_protocol.schema.calls import CodeCall, MemberCall, OpenCall, Returned
from teambus_protocol.schema.commands import Retry, Submit
from teambus_protocol.schema.messages import AssistantMessage, ToolMessage, UserMessage
from teambus_protocol.schema.results import Failure, MemberResponse, TaskWarning
from teambus_protocol.schema.steps import SummaryStep, WorkflowStep

_CANNOT_GO_ON = (
    "The record of some of the failed task's work is gone, so a retry might repeat a call that took effect. "
    "Check what it did, and submit a new task for the rest."
)


def resume(d: Decision, retry: Retry) -> None:
    """Gives a task that has just started the threads of the one that it retries, if that one ever started."""
    failed_state = FailedTaskState(retry.task_id)
    for seq, entry in d.ask(Reread(retry.task_id, retry.record)):
        failed_state.take(seq, entry)
    if not (failed := failed_state.state.task):
        if failed_state.has_lost_steps:
            _refuse_to_go_on(d)
        return
    threads = sorted(failed_state.restored(ROOT, d.task.id), key=lambda restored: restored.thread)
    reopened = failed_state.reopened()
    responses = tuple(given for given in failed.responses if given.thread not in reopened)
    request, has_lost_steps = failed.threads[ROOT].excerpts[0], failed_state.has_lost_steps
    d.record(
        c.TaskResumed(
            d.task.id,
            request,
            failed.transfers,
            responses,
            failed_state.warnings,
            has_lost_steps,
            signals=tuple(replace(signal, task_id=d.task.id) for signal in failed_state.state.signals),
            signal_keys=failed_state.state.signal_keys.get(retry.task_id, ()),
        )
    )
    for restored in threads:
        d.record(restored)
        if restored.results and restored.thread in reopened:
            d.record(c.StepEnded(d.task.id, restored.thread, step_results.retry(d.task.id)))
    for thread_id in sorted(failed_state.shelved, reverse=True):
        d.record(c.ThreadShelved(d.task.id, thread_id))
    if has_lost_steps:
        _refuse_to_go_on(d)
        return
    active, last = d.state.active(d.team), d.team.member(threads[0].agent_id)
    if last and last is not active:
        d.record(c.AgentChanged((*d.state.memory.stack, last.id), active.name, last.name, "retry", d.task.id))


def _refuse_to_go_on(d: Decision) -> None:
    d.record(c.Warned(d.task.id, LOST_STEPS))
    finish_thread(d, ROOT, c.Ending("failed", Failure("interrupted", _CANNOT_GO_ON)))


class FailedTaskState:
    """A fold of one task's changes that also keeps what its ending threw away."""

    def __init__(self, task_id: str) -> None:
        self._task_id = task_id
        self.state = State()
        self.warnings: tuple[TaskWarning, ...] = ()
        """Those of the steps that stay."""
        self.has_lost_steps = False
        self.shelved: set[int] = set()
        """Of the threads that `restored` has given, those that are only kept for a later retry."""
        self._failed: dict[int, Thread] = {}
        """Threads that failed, with those below them, and that nobody has built upon."""
        self._unclosed: dict[int, Thread] = {}
        """Threads as they were before the coordinator answered their calls."""
        self._steps_to_redo = defaultdict[int, set[str]](set)
        """For each failed workflow, the call ids of the failed steps that it wants run again."""

    def take(self, seq: int, entry: c.Entry) -> None:
        for position, change in enumerate(entry.changes):
            about = change.task if isinstance(change, c.TaskAccepted) else change
            if isinstance(about, c.TaskChange | Submit) and about.task_id == self._task_id:
                if isinstance(change, c.ThreadChange) and self.state.task:
                    self._keep(change, self.state.task, entry.at)
                elif isinstance(change, c.TaskResumed):
                    self.warnings, self.has_lost_steps = change.warnings, change.has_lost_steps
                self.state = apply(self.state, change, seq, position)
            elif isinstance(change, c.TaskFinished) and change.result.task_id == self._task_id:
                self.has_lost_steps |= LOST_STEPS in change.result.warnings

    def restored(self, thread_id: int, task_id: str, *, goes_on: bool = True) -> Iterator[c.ThreadRestored]:
        """Yields that thread as the retry is to have it, and then those below it."""
        threads = self._failed | self.state.threads()
        latest = threads[thread_id]
        members = self._members_to_go_on(thread_id)
        thread = self._unclosed.get(thread_id, latest)
        if not members and _responses_in(thread):  # Those results were the members' answers, and closed nothing.
            thread = latest
        messages = thread.messages[1:] if thread_id == ROOT else thread.messages
        if messages and isinstance(messages[-1], AssistantMessage) and not messages[-1].calls:
            messages = messages[:-1]  # An answer that came too late. No model can be asked to go on from one.
        begun_since = {call_id: call for call_id, call in latest.calls.items() if isinstance(call, CodeCall)}
        calls = (_as_retried(call, members) for call in (thread.calls | begun_since).values())
        yield c.ThreadRestored(
            task_id,
            thread_id,
            thread.assignment,
            thread.agent_id,
            messages,
            turns_taken=thread.turns_taken,
            calls={call.call_id: call for call in calls if call},
            results=(*thread.results, *thread.new_results.values()),
            thoughts=thread.thoughts,
            planned=thread.planned,
            tools_run=latest.tools_run,
            steps_after_failure=() if goes_on else latest.steps_after_failure,
        )
        for below in members:
            yield from self.restored(below, task_id, goes_on=goes_on)
        for below, member in self._failed.items():
            if member.assignment.parent == thread_id and member.assignment.step and below not in members:
                self.shelved.add(below)
                yield from self.restored(below, task_id, goes_on=False)

    def reopened(self, thread_id: int = ROOT) -> list[int]:
        """That thread, and those below it that a retry goes on with."""
        return [thread_id, *(each for member in self._members_to_go_on(thread_id) for each in self.reopened(member))]

    def steps_after_failure(self) -> list[str]:
        """The names of the steps that ran after a failure, in the workflows that a retry would go on with."""
        threads = self._failed | self.state.threads()
        reopened = self.reopened() if threads else ()
        return list(dict.fromkeys(name for each in reopened for name in threads[each].steps_after_failure))

    def _members_to_go_on(self, parent_id: int) -> list[int]:
        threads = self._failed | self.state.threads()
        return [each for each in threads if self._goes_on(threads[each].assignment, parent_id, threads[parent_id])]

    def _goes_on(self, work: c.Assignment, parent_id: int, parent: Thread) -> bool:
        """Whether a thread that was open, or had failed, is a member of that parent's to be put back."""
        if work.parent != parent_id or work.part == "reasoner":
            return False
        if not work.step:
            return True
        call = parent.calls.get(work.call_id)
        return (call is not None and call.is_pending) or work.call_id in self._steps_to_redo[parent_id]

    def _keep(self, change: c.ThreadChange, task: Task, now: float) -> None:
        thread_id = change.thread
        match change:
            case c.TurnEnded(steps=steps):
                if any(not isinstance(step, SummaryStep) for step in steps):
                    self._build_upon(thread_id)
                turn = task.threads[thread_id].turn
                self.has_lost_steps |= change.has_lost_steps or bool(turn and turn.journal_may_be_gone(now))
                staying = (step for step in steps if not isinstance(step, WorkflowStep) or step.interrupted)
                self.warnings = added(self.warnings, of_steps(change, staying))
                results = (step.message for step in steps if isinstance(step, WorkflowStep))
                self._steps_to_redo[thread_id] |= {
                    result.call_id for result in results if step_results.is_forgotten(result)
                }
            case c.MessagesAdded(messages=messages) if all(isinstance(each, ToolMessage) for each in messages):
                self._unclosed.setdefault(thread_id, task.threads[thread_id])
            case c.MessagesAdded() | c.TaskJoined(message=UserMessage()):
                self._build_upon(thread_id)
            case c.ThreadShelved() | c.MemberReturned(response=MemberResponse(error=Failure())):
                below = descendants(task.threads, thread_id)
                self._failed |= {failed: task.threads[failed] for failed in (thread_id, *below)}

    def _build_upon(self, thread_id: int) -> None:
        if before := self._unclosed.pop(thread_id, None):
            for given in _responses_in(before):
                self._failed.pop(given.thread, None)


def _responses_in(thread: Thread) -> list[Returned]:
    return [given for call in thread.calls.values() if isinstance(call, MemberCall) for given in call.returned]


def _as_retried(call: OpenCall, members: Collection[int]) -> OpenCall | None:
    """What a retry keeps of a call. The `members` that are put back join their calls again by themselves."""
    if isinstance(call, CodeCall):
        return call
    if call.is_step:
        return None
    if isinstance(call, MemberCall):
        returned = tuple(given for given in call.returned if given.thread not in members)
        return replace(call, threads=(), returned=returned) if returned else None
    return call if call.verdict else None
