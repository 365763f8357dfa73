"""What one task did, read from its changes. The stored task and its replay are both read so, and then compared.

Some things happen to a task at a moment of their own: a cancel, a deadline, a message that steers. These are its
*interruptions*. They cut the recording into *epochs*, and a replay may not run ahead of the next one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from teambus.core.state import ROOT, State, Thread
from teambus_protocol.schema import changes as c, step_results
from teambus_protocol.schema.calls import MemberCall, OpenCall, QuestionWait, Verdict
from teambus_protocol.schema.commands import Submit
from teambus_protocol.schema.messages import AssistantMessage, Message, ToolCall, ToolMessage, current_request
from teambus_protocol.schema.results import NO_USAGE, Result
from teambus_protocol.schema.steps import ModelStep, ToolStep, WorkflowStep, messages_of, usage_of
from teambus_protocol.schema.text import json_text

ThreadKey = tuple[tuple[str, str, int], ...]
"""Names a thread alike in a task and its replay: from the root down, each member, step, and how many came before."""
Progress = Counter[tuple[str, ThreadKey]]
"""How many changes of each kind that moves a task on there have been, in each thread."""

_OUTSIDE_CAUSES = ("deadline", "quota", "crashed", "interrupted")


class Move(NamedTuple):
    kind: Literal["route", "call"]
    text: str


class ImposedEnding(NamedTuple):
    """An ending that no code of the team chose."""

    thread: ThreadKey
    ending: c.Ending
    cleans_up: bool

    def is_like(self, other: object) -> bool:
        return isinstance(other, ImposedEnding) and self._cause() == other._cause()

    def _cause(self) -> tuple[object, ...]:
        return self.thread, self.ending.status, self.ending.error and self.ending.error.code


class Interruption(NamedTuple):
    cause: ImposedEnding | Submit | c.AgentChanged
    progress: Progress
    """As it was just before."""


class RecordedTurn(NamedTuple):
    epoch: int
    request: str
    ended: c.TurnEnded
    followed_by: Sequence[c.Change]
    """The rest of its entry, which tells its outcome."""


@dataclass
class RecordedThread:
    moves: list[Move] = field(default_factory=list)
    turns: defaultdict[str, list[RecordedTurn]] = field(default_factory=lambda: defaultdict(list))
    """By the name of their agent."""
    replies: defaultdict[str, list[tuple[int, ModelStep]]] = field(default_factory=lambda: defaultdict(list))
    """Likewise. These, the results and the verdicts each come with their epoch."""
    calls: dict[str, ToolCall] = field(default_factory=dict)
    results: dict[str, tuple[int, ToolStep]] = field(default_factory=dict)
    verdicts: dict[str, tuple[int, Verdict]] = field(default_factory=dict)
    questions: set[str] = field(default_factory=set)
    approvals: set[str] = field(default_factory=set)
    """These two hold the ids of the calls that waited for one."""
    # The rest is for workflows.
    last_state: Thread | None = None
    begun: dict[str, OpenCall] = field(default_factory=dict)
    delegated: set[str] = field(default_factory=set)
    """The ids of the calls of members that this task made, and not one that it retries."""
    steps: dict[str, WorkflowStep] = field(default_factory=dict)
    taken_back: int = 0
    """How many items at the end of its history only prepare a retry."""
    given: dict[str, ToolMessage] = field(default_factory=dict)
    """What the coordinator added to its history."""


class Recording:
    def __init__(self, task_id: str, past: State) -> None:
        """`past` is the session just before the task began, with only that task in its queue."""
        self.task_id, self.past = task_id, past
        self.threads = defaultdict[ThreadKey, RecordedThread](RecordedThread)
        self.keys: dict[int, ThreadKey] = {ROOT: ()}
        self.moves: list[Move] = []
        self.interruptions: list[Interruption] = []
        self.progress = Progress()
        self.usage = NO_USAGE
        self.result: Result | None = None
        self.state = past
        self.has_lost_steps = False
        self._opened = Counter[tuple[ThreadKey, str, str]]()

    def take(self, change: c.Change, after: State, followed_by: Sequence[c.Change]) -> None:
        if cause := self._interruption_in(change):
            self.interruptions.append(Interruption(cause, self.progress.copy()))
        if isinstance(change, c.ThreadOpened | c.ThreadRestored) and change.thread != ROOT:
            self._open_thread(change)
        self.progress.update(self.progress_in(change))
        if isinstance(change, c.ThreadChange):
            thread = self.threads[self.keys[change.thread]]
            self._take_in_thread(thread, change, followed_by)
            thread.last_state = after.threads().get(change.thread, thread.last_state)
        elif isinstance(change, c.TaskFinished) and change.result.task_id == self.task_id:
            self.result = change.result
        self.state = after

    def progress_in(self, change: c.Change) -> Iterator[tuple[str, ThreadKey]]:
        thread_id: int | None = None
        match change:
            case c.TransferMade() | c.MemberReturned() | c.Reasoned() | c.CallOpened() | c.ThreadsStopped():
                thread_id = change.thread
            case c.ThreadOpened():
                thread_id = change.assignment.parent
            case c.TaskFinished(result) if result.task_id == self.task_id:
                thread_id = ROOT
        if thread_id in self.keys:
            yield type(change).__name__, self.keys[thread_id]

    def imposed_ending_in(self, change: c.Change) -> ImposedEnding | None:
        match change:
            case c.ThreadsStopped(thread=thread_id, ending=ending):
                pass
            case c.MemberReturned(thread=thread_id, response=response):
                ending = c.Ending("failed", response.error, response.agent_name)
            case c.TaskFinished(result) if result.task_id == self.task_id:
                thread_id, ending = ROOT, c.Ending(result.status, result.error, result.agent_name)
            case _:
                return None
        thread = self.state.threads().get(thread_id)
        code = ending.error and ending.error.code
        is_race = code == "limit" and len(self.state.threads()) > 2  # Which of the members reaches it is timing.
        was_stopped = isinstance(change, c.ThreadsStopped) and thread_id in change.workflows and code != "limit"
        # An exception that left the loop, as from a model's own code, has no step.
        has_raised = bool(ending.error and ending.error.message.startswith(f"{ending.agent_name} failed: "))
        is_imposed = ending.status == "cancelled" or code in _OUTSIDE_CAUSES or is_race or was_stopped or has_raised
        if not is_imposed or thread is None or thread.ending:
            return None
        return ImposedEnding(self.keys[thread_id], ending, isinstance(change, c.ThreadsStopped))

    def _interruption_in(self, change: c.Change) -> ImposedEnding | Submit | c.AgentChanged | None:
        if isinstance(change, c.TaskJoined):
            return next(message for message in self.state.unstarted() if message.task_id == change.message_id)
        if isinstance(change, c.AgentChanged) and change.reason in ("switch", "back"):
            return change
        return self.imposed_ending_in(change)

    def _open_thread(self, change: c.ThreadOpened | c.ThreadRestored) -> None:
        work = change.assignment
        parent = self.keys[work.parent or ROOT]
        place = parent, work.member_id, work.step
        self.keys[change.thread] = (*parent, (work.member_id, work.step, self._opened[place]))
        self._opened[place] += 1
        if work.step:
            self.threads[parent].begun[work.call_id] = MemberCall(call_id=work.call_id, name=work.step, is_step=True)
        if isinstance(change, c.ThreadOpened) and work.part != "reasoner":
            self.threads[parent].delegated.add(work.call_id)
            self._note(self.threads[parent], Move("route", f"{change.from_agent} asks {work.label}"))

    def _take_in_thread(self, thread: RecordedThread, change: c.ThreadChange, followed_by: Sequence[c.Change]) -> None:
        epoch = len(self.interruptions)
        match change:
            case c.TurnEnded():
                request = current_request(self.state.threads()[change.thread].messages)
                thread.turns[change.agent_name].append(RecordedTurn(epoch, request, change, followed_by))
                self._take_steps(thread, change, epoch)
            case c.ThreadRestored():
                thread.calls |= _calls_in(change.messages)
                thread.begun |= {id: call for id, call in change.calls.items() if call.is_step}
            case c.TransferMade():
                self._note(thread, Move("route", f"{change.from_agent} -> {change.to_agent}"))
            case c.CallOpened(call=call) if call.is_step:
                thread.begun[call.call_id] = call
            case c.CallOpened(call=QuestionWait() as call):
                thread.questions.add(call.call_id)
                self._note(thread, Move("call", f"{call.agent_name} asks the user"))
            case c.CallOpened(call=call):
                thread.approvals.add(call.call_id)
                self._note(thread, Move("call", f"{call.agent_name} asks for approval of {call.name}"))
            case c.CallEnded(call=call, verdict=verdict) if not verdict.withdrawn:
                thread.verdicts[call.call_id] = epoch, verdict
            case c.CleanUpEnded(failed=True):
                self._note(thread, Move("call", "the workflow's clean-up fails"))
            case c.StepEnded(result=result):
                thread.given[result.call_id] = result

    def _take_steps(self, thread: RecordedThread, turn: c.TurnEnded, epoch: int) -> None:
        steps = (*turn.steps, turn.failed_call) if turn.failed_call else turn.steps
        self.usage += usage_of(steps)
        self.has_lost_steps |= turn.has_lost_steps
        thread.calls |= _calls_in(messages_of(turn.steps))
        thread.begun |= {call.call_id: call for call in turn.cut_off if call.is_step}
        for step in steps:
            if isinstance(step, ModelStep) and step.rejected not in ("abandoned", "summary"):
                thread.replies[turn.agent_name].append((epoch, step))
            elif isinstance(step, WorkflowStep) and step_results.is_forgotten(step.message):
                thread.taken_back += 1
            elif isinstance(step, WorkflowStep):
                thread.steps[step.message.call_id] = step
                if step.started:  # Only to be shown. The workflow's own run tells whether it has come to each step.
                    self.moves.append(Move("call", f"step {step.message.name}" + " fails" * step.message.error))
            elif isinstance(step, ToolStep) and step.started and (call := thread.calls.get(step.message.call_id)):
                thread.results[call.id] = epoch, step
                if call.id not in thread.questions:
                    self._note(thread, Move("call", described(turn.agent_name, call) + " fails" * step.message.error))

    def _note(self, thread: RecordedThread, move: Move) -> None:
        thread.moves.append(move)
        self.moves.append(move)


def described(agent_name: str, call: ToolCall) -> str:
    arguments = ", ".join(f"{name}={json_text(value)}" for name, value in sorted(call.arguments.items()))
    return f"{agent_name}: {call.name}({arguments})"


def _calls_in(messages: Sequence[Message]) -> dict[str, ToolCall]:
    return {call.id: call for each in messages if isinstance(each, AssistantMessage) for call in each.calls}
