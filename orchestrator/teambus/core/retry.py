"""Going on from a failed task: its threads are put back as they were before the failure.

What nobody has built upon is undone. That is a member's failure which its leader has not yet acted on, and the results
that the coordinator gave to calls in order to close them. Every step that a worker stored stays.
"""

from collections import defaultdict
from collections.abc import Iterator

from teambus.core.decision import Decision, Reread
from teambus.core.fold import apply
from teambus.core.state import ROOT, State, Task, Thread, descendants
from teambus.core.warnings import added, of_steps
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import Retry, Submit
from teambus_protocol.schema.messages import AssistantMessage, ToolMessage
from teambus_protocol.schema.results import TaskWarning
from teambus_protocol.schema.step_results import is_forgotten
from teambus_protocol.schema.turns import WorkflowStep


def resume(d: Decision, retry: Retry) -> None:
    """For a task that has just started. If the failed one never did, there is nothing to go on from."""
    remains = _Remains(retry.task_id)
    for seq, entry in d.ask(Reread(retry.task_id, retry.record)):
        for position, change in enumerate(entry.changes):
            remains.note(change, seq, position)
    if not (failed := remains.state.task):
        return
    threads = sorted(remains.restored(ROOT, d.task.id), key=lambda restored: restored.thread)
    redone = {restored.thread for restored in threads}
    responses = tuple(given for given in failed.responses if given.thread not in redone)
    d.record(c.TaskResumed(d.task.id, failed.threads[ROOT].excerpts[0], failed.transfers, responses, remains.warnings))
    for restored in threads:
        d.record(restored)
    active, last = d.state.active(d.team), d.team.member(threads[0].agent_id)
    if last and last is not active:
        d.record(c.AgentChanged((*d.state.memory.stack, last.id), active.name, last.name, "retry", d.task.id))


class _Remains:
    """A fold of one task's changes that also keeps what its ending threw away."""

    def __init__(self, task_id: str) -> None:
        self._task_id, self.state = task_id, State()
        self.warnings: tuple[TaskWarning, ...] = ()
        """Those of the steps that stay."""
        self._failed: dict[int, Thread] = {}
        """Threads that failed, with those below them, and that nobody has built upon."""
        self._unclosed: dict[int, Thread] = {}
        """Threads as they were before the coordinator answered their calls."""
        self._interrupted: set[int] = set()
        self._redone = defaultdict[int, dict[str, str]](dict)
        """For each failed workflow, the names of the steps that it wants run again, by call id."""

    def note(self, change: c.Change, seq: int, position: int) -> None:
        about = change.task if isinstance(change, c.TaskAccepted) else change
        if isinstance(about, c.TaskChange | Submit) and about.task_id == self._task_id:
            if isinstance(change, c.ThreadChange) and self.state.task:
                self._keep(change, self.state.task)
            elif isinstance(change, c.TaskResumed):
                self.warnings = change.warnings
            self.state = apply(self.state, change, seq, position)

    def _keep(self, change: c.ThreadChange, task: Task) -> None:
        at = change.thread
        match change:
            case c.TurnEnded(steps=steps):
                if steps:
                    self._build_upon(at)
                staying = (step for step in steps if not isinstance(step, WorkflowStep) or step.interrupted)
                self.warnings = added(self.warnings, of_steps(change, staying))
                if change.interrupted:
                    self._interrupted.add(at)
                results = (step.message for step in steps if isinstance(step, WorkflowStep))
                self._redone[at] |= {result.call_id: result.name for result in results if is_forgotten(result)}
            case c.MessagesAdded(messages=messages) if all(isinstance(each, ToolMessage) for each in messages):
                self._unclosed.setdefault(at, task.threads[at])
            case c.MessagesAdded():
                self._build_upon(at)
            case c.WaitBegan():
                self._interrupted.discard(at)
            case c.ThreadRestored(interrupted=True):
                self._interrupted.add(at)
            case c.MemberReturned(response=response) if response.error:
                self._failed |= {below: task.threads[below] for below in (at, *descendants(task.threads, at))}

    def _build_upon(self, at: int) -> None:
        self._interrupted.discard(at)
        if before := self._unclosed.pop(at, None):
            for given in before.returned:
                self._failed.pop(given.thread, None)

    def restored(self, at: int, task_id: str) -> Iterator[c.ThreadRestored]:
        """That thread, and those below it."""
        threads = self._failed | self.state.threads()
        thread, unclosed = threads[at], self._unclosed.get(at, threads[at])
        steps = {id: name for id, name in thread.under_way.items() if id not in thread.ended} | self._redone[at]
        is_workflow = bool(thread.results or thread.under_way)
        members = {
            below: work.call_id
            for below, work in ((below, member.assignment) for below, member in threads.items())
            if work.parent == at and work.part != "reasoner" and (work.call_id in steps or not is_workflow)
        }
        if members or not unclosed.returned:
            thread = unclosed
        messages = thread.messages[at == ROOT :]
        if messages and isinstance(messages[-1], AssistantMessage) and not messages[-1].calls:
            messages = messages[:-1]  # An answer that came too late. No model can be asked to go on from one.
        yield c.ThreadRestored(
            task_id,
            at,
            thread.assignment,
            thread.agent_id,
            messages,
            turns_taken=thread.turns_taken,
            verdicts=thread.verdicts,
            returned=tuple(given for given in thread.returned if given.thread not in members),
            thoughts=thread.thoughts,
            planned=thread.planned,
            results=(*thread.results, *thread.ended.values()),
            under_way={id: name for id, name in steps.items() if id in members.values()},
            interrupted=at in self._interrupted and not members,
        )
        for below in members:
            yield from self.restored(below, task_id)
