"""A session's state, and how each change in its log alters it. It knows nothing of the team."""

from collections.abc import Iterator
from typing import Any, Literal, assert_never

from msgspec.structs import replace

from teambus.core.history import PastTask, extended, split_into_tasks
from teambus_protocol.schema import changes as c, wording
from teambus_protocol.schema.commands import Memory, Priority, Submit
from teambus_protocol.schema.messages import Excerpt, Json, Message, UserMessage, Wire
from teambus_protocol.schema.results import MemberResponse, TransferRecord, Usage
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_protocol.schema.turns import ModelStep, Verdict, context_after

ROOT = 0
STACK_DEPTH = 64
INTERACTIONS_KEPT = 20
UNSTORED = 0
"""The sequence of an entry that is still being decided."""


class Returned(Wire, frozen=True):
    thread: int
    call_id: str
    response: MemberResponse


class Thread(Wire, frozen=True):
    assignment: c.Assignment
    agent_id: str = ""
    messages: tuple[Message, ...] = ()
    excerpts: tuple[Excerpt, ...] = ()
    """Where those messages are stored."""
    turn: c.OpenTurn | None = None
    turns_taken: int = 0
    waits: tuple[c.Wait, ...] = ()
    verdicts: dict[str, Verdict] = {}
    returned: tuple[Returned, ...] = ()
    """Answers to the delegations of its last reply."""
    thoughts: tuple[str, ...] = ()
    planned: bool = False
    correction: tuple[Message, ...] = ()
    refusals: int = 0
    model_calls: int = 0
    moves: int = 0
    """These two count the threads below it too, for a nested team's own limits."""


class Task(Wire, frozen=True, kw_only=True):
    id: str
    params: Json = {}
    trace: str = ""
    priority: Priority = "normal"
    started: float = 0
    deadline: float
    paused_at: float | None = None
    guarded: bool = False
    keep: int
    threads: dict[int, Thread]
    threads_opened: int = 1
    moves: int = 0
    """Transfers and delegations."""
    model_calls: int = 0
    transfers: tuple[TransferRecord, ...] = ()
    responses: tuple[Returned, ...] = ()
    usage: dict[str, Usage] = {}
    redirected: bool = False
    """Someone switched the active agent, and no turn has begun since."""


class State(Wire, frozen=True):
    exists: bool = False
    memory: Memory = Memory()
    history: tuple[PastTask, ...] = ()
    refs: dict[str, Member] = {}
    queue: tuple[tuple[Submit, Excerpt], ...] = ()
    held: c.TaskHeld | None = None
    """Set while the first of the queue waits for room."""
    task: Task | None = None
    turns_opened: int = 0
    highest_record: int = 0
    deletions: int = 0

    def active(self, team: TeamSpec) -> Member:
        return (team.member(self.memory.stack[-1]) if self.memory.stack else None) or team.default

    def served_by(self, team: TeamSpec, member: Member) -> Member:
        """Who does a top-level member's work in this session. A guest goes when its script does."""
        ref = self.refs.get(member.id)
        return ref if ref and (ref.service_id or ref.queue in team.guests) else member

    def incarnation(self, key: str) -> str:
        """Tells this session from one that had its id and was deleted."""
        return f"{key}.{self.deletions}"

    def threads(self) -> dict[int, Thread]:
        return self.task.threads if self.task else {}

    def turns(self) -> dict[int, c.OpenTurn]:
        """By thread."""
        return {at: thread.turn for at, thread in self.threads().items() if thread.turn}

    def waits(self) -> list[c.Wait]:
        return [wait for thread in self.threads().values() for wait in thread.waits]

    def status(self) -> Literal["idle", "running", "awaiting_approval"]:
        return "awaiting_approval" if self.waits() else "running" if self.task or self.held else "idle"

    def is_queued(self, task_id: str) -> bool:
        return any(submit.task_id == task_id for submit, _ in self.queue)


def apply(state: State, change: c.Change, seq: int, position: int) -> State:
    """`change` is at that `position` in the entry `seq`."""
    messages = c.messages_in(change)
    excerpt = Excerpt(seq, position, 0, len(messages))
    match change:
        case c.ThreadChange():
            assert state.task
            return _apply_to_thread(state, state.task, change, messages, excerpt)
        case c.TaskAccepted(task):
            highest = max(state.highest_record, task.record)
            return replace(state, exists=True, queue=(*state.queue, (task, excerpt)), highest_record=highest)
        case c.TaskHeld():
            return replace(state, held=change)
        case c.TaskStarted():
            submit, request = state.queue[0]
            task_ = Task(
                id=submit.task_id,
                params=submit.params,
                trace=submit.trace,
                priority=submit.priority,
                started=change.at,
                deadline=change.deadline,
                guarded=change.guarded,
                keep=change.keep,
                threads={ROOT: Thread(change.assignment, messages=(submit.request,), excerpts=(request,))},
            )
            state = _remember(state, context=state.memory.context | submit.context)
            return replace(state, queue=state.queue[1:], held=None, task=task_)
        case c.TaskFinished(result):
            if state.task is None or state.task.id != result.task_id:
                queue = tuple(each for each in state.queue if each[0].task_id != result.task_id)
                return replace(state, queue=queue, held=state.held if queue[:1] == state.queue[:1] else None)
            root = state.task.threads[ROOT]
            history = extended(state.history, root.messages, root.excerpts, state.task.keep)
            return replace(state, task=None, history=history)
        case c.ClockSet():
            assert state.task
            return replace(state, task=replace(state.task, deadline=change.deadline, paused_at=change.paused_at))
        case c.BriefSet():
            return _remember(state, briefs={**state.memory.briefs, "/".join(change.path): change.brief})
        case c.AgentChanged():
            running = state.task and replace(state.task, redirected=change.reason != "fallback")
            return _remember(replace(state, exists=True, task=running), stack=change.stack[-STACK_DEPTH:])
        case c.AgentRepointed():
            return replace(state, exists=True, refs={**state.refs, change.member_id: change.target})
        case c.BanSet(banned):
            return _remember(replace(state, exists=True), banned=banned)
        case c.Emitted():
            return replace(state, exists=True)
        case c.SessionBegun(past):
            memory = Memory(*(getattr(past.memory, name) for name in Memory.__struct_fields__))
            return replace(state, exists=True, memory=memory, history=split_into_tasks(messages, excerpt))
        case c.SessionDeleted():
            # Turn numbers go on, because the journals of the old ones still fence workers.
            return State(turns_opened=state.turns_opened, deletions=state.deletions + 1)
        case c.OutputCancelled() | c.Refused():
            return state
        case _:
            assert_never(change)


def _apply_to_thread(
    state: State, task: Task, change: c.ThreadChange, messages: tuple[Message, ...], excerpt: Excerpt
) -> State:
    at = change.thread
    if isinstance(change, c.ThreadOpened):
        opened = Thread(change.assignment, change.agent_id, messages, (excerpt,))
        threads, moved = {**task.threads, at: opened}, change.assignment.part != "reasoner"
        _count(threads, change.assignment.parent, moves=moved)
        return replace(state, task=replace(task, threads=threads, threads_opened=at + 1, moves=task.moves + moved))

    thread, threads = task.threads[at], dict(task.threads)
    if messages:
        thread = replace(thread, messages=thread.messages + messages, excerpts=(*thread.excerpts, excerpt))
    match change:
        case c.TurnOpened(turn=turn):
            threads[at] = replace(thread, turn=turn, agent_id=turn.agent_id)
            state = replace(state, turns_opened=turn.number)
            if task.redirected and at == ROOT and not thread.verdicts:
                task = replace(task, redirected=False)
        case c.TurnEnded(agent_name=name, steps=steps):
            taken = thread.turns_taken + bool(steps)
            threads[at] = replace(thread, turn=None, turns_taken=taken, verdicts={}, correction=())
            calls, usage = [step.usage for step in steps if isinstance(step, ModelStep)], task.usage
            if calls:
                usage = {**usage, name: sum(calls, usage.get(name, Usage()))}
            task = replace(task, model_calls=task.model_calls + len(calls), usage=usage)
            _count(threads, at, model_calls=len(calls))
            assert thread.turn
            counts = dict(state.memory.calls_by_queue)
            counts[thread.turn.queue] = counts.get(thread.turn.queue, 0) + len(calls)
            state = _remember(state, context=context_after(steps, state.memory.context), calls_by_queue=counts)
        case c.MessagesAdded():
            threads[at] = replace(thread, returned=(), waits=())
        case c.TransferMade():
            threads[at] = replace(thread, agent_id=change.to_id)
            _count(threads, at, moves=1)
            transfers = (*task.transfers, TransferRecord(change.from_agent, change.to_agent))
            task = replace(task, moves=task.moves + 1, transfers=transfers)
            if at == ROOT:
                state = _remember(state, stack=(*state.memory.stack, change.to_id)[-STACK_DEPTH:])
        case c.AnswerRefused(feedback=feedback):
            correction = (thread.messages[-1], UserMessage(wording.wrong_format(feedback))) if feedback else ()
            *earlier, last = thread.excerpts
            kept = (*earlier, replace(last, stop=last.stop - 1)) if last.stop > 1 else tuple(earlier)
            thread = replace(thread, messages=thread.messages[:-1], excerpts=kept)
            threads[at] = replace(thread, correction=correction, refusals=thread.refusals + 1)
        case c.MemberReturned(response=response, interaction=interaction):
            parent, returned = _close(threads, at), Returned(at, thread.assignment.call_id, response)
            threads[parent] = replace(threads[parent], returned=(*threads[parent].returned, returned))
            if parent == ROOT:
                task = replace(task, responses=(*task.responses, returned))
            if interaction:
                state = _remember(state, interactions=(*state.memory.interactions, interaction)[-INTERACTIONS_KEPT:])
        case c.Reasoned(content=content, done=done):
            parent = _close(threads, at)
            threads[parent] = replace(threads[parent], thoughts=(*threads[parent].thoughts, content), planned=done)
        case c.WaitBegan(wait=wait):
            threads[at] = replace(thread, waits=(*thread.waits, wait))
        case c.WaitEnded(wait=wait, verdict=verdict):
            others = tuple(other for other in thread.waits if other.id != wait.id)
            threads[at] = replace(thread, waits=others, verdicts={**thread.verdicts, wait.call_id: verdict})
    return replace(state, task=replace(task, threads=threads))


def lineage(threads: dict[int, Thread], at: int | None) -> Iterator[int]:
    """A thread, its parent, and so on up to the root."""
    while at is not None:
        yield at
        at = threads[at].assignment.parent


def _count(threads: dict[int, Thread], at: int | None, model_calls: int = 0, moves: int = 0) -> None:
    for above in lineage(threads, at):
        if above != ROOT:  # The task itself counts for the root.
            thread = threads[above]
            threads[above] = replace(thread, model_calls=thread.model_calls + model_calls, moves=thread.moves + moves)


def _close(threads: dict[int, Thread], at: int) -> int:
    parent = threads.pop(at).assignment.parent
    assert parent is not None
    return parent


def _remember(state: State, **fields: Any) -> State:
    return replace(state, memory=replace(state.memory, **fields))
