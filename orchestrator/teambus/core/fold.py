"""How each change in a session's log alters its state."""

from typing import Any, assert_never

from msgspec.structs import asdict, replace

from teambus.core.history import extended, split_into_tasks
from teambus.core.state import ROOT, State, Task, Thread, descendants, lineage
from teambus.core.warnings import added, warnings_in
from teambus_protocol.schema import changes as c, wording
from teambus_protocol.schema.attachments import attachments_in, newest_that_fit
from teambus_protocol.schema.commands import PREVIEW_CHARS, Memory
from teambus_protocol.schema.messages import Excerpt, Message, UserMessage, unanswered
from teambus_protocol.schema.results import NO_USAGE, TransferRecord, Usage
from teambus_protocol.schema.turns import ModelStep, WorkflowStep, context_after, usage_of

STACK_DEPTH = 64
INTERACTIONS_KEPT = 20
TEXTS_KNOWN = 32


def apply(state: State, change: c.Change, seq: int, position: int) -> State:
    """`change` is at that `position` in the entry `seq`."""
    messages = c.messages_in(change)
    excerpt = Excerpt(seq, position, 0, len(messages))
    if messages and not state.title and isinstance(change, c.TaskAccepted | c.SessionBegun):
        state = replace(state, title=next((m.content for m in messages if m.role == "user"), "")[:PREVIEW_CHARS])
    match change:
        case c.ThreadChange():
            assert state.task
            return _apply_to_thread(state, state.task, change, messages, excerpt)
        case c.TaskAccepted(task):
            highest = max(state.highest_record, task.record)
            state = _remember(state, labels=state.memory.labels | task.labels) if task.labels else state
            return replace(state, exists=True, queue=(*state.queue, (task, excerpt)), highest_record=highest)
        case c.TaskHeld():
            return replace(state, held=change)
        case c.TaskStarted():
            submit, request = state.queue[0]
            task_ = Task(
                id=submit.task_id,
                record=submit.record,
                origin=submit.retry.origin if submit.retry else "",
                params=submit.params,
                trace=submit.trace,
                priority=submit.priority,
                started=change.at,
                deadline=change.deadline,
                guarded=change.guarded,
                keep=change.keep,
                attachments=submit.attachments,
                threads={ROOT: Thread(change.assignment, messages=(submit.request,), excerpts=(request,))},
            )
            state = _remember(state, context=state.memory.context | submit.context)
            return replace(state, queue=state.queue[1:], held=None, task=task_)
        case c.TaskResumed():
            assert state.task
            failed = change.failed_request.seq, change.failed_request.change
            history = tuple(past for past in state.history if (past.excerpts[0].seq, past.excerpts[0].change) != failed)
            resumed = replace(
                state.task, transfers=change.transfers, responses=change.responses, warnings=change.warnings
            )
            return replace(state, history=history, task=resumed)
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
            running = state.task and replace(state.task, redirected=change.reason in ("switch", "back"))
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
    if (attachments := attachments_in(messages)) and not isinstance(change, c.ThreadOpened):
        task = replace(task, attachments=newest_that_fit(task.attachments + attachments))
    if warnings := [*warnings_in(change)]:
        task = replace(task, warnings=added(task.warnings, warnings))
    if isinstance(change, c.ThreadOpened):
        opened = Thread(change.assignment, change.agent_id, messages, (excerpt,))
        threads, moved = {**task.threads, at: opened}, change.assignment.part != "reasoner"
        _count(threads, change.assignment.parent, moves=moved)
        if (parent := change.assignment.parent) is not None and threads[parent].interrupted:
            threads[parent] = replace(threads[parent], interrupted=False)
        return replace(state, task=replace(task, threads=threads, threads_opened=at + 1, moves=task.moves + moved))

    if isinstance(change, c.ThreadRestored):
        request = task.threads.get(at) or Thread(change.assignment)
        excerpts = request.excerpts + (excerpt,) * bool(messages)
        fields = {name: value for name, value in asdict(change).items() if name in Thread.__struct_fields__}
        restored = replace(Thread(**fields), messages=request.messages + messages, excerpts=excerpts)
        return replace(state, task=replace(task, threads={**task.threads, at: restored}, threads_opened=at + 1))

    thread, threads = task.threads[at], dict(task.threads)
    if isinstance(change, c.TurnEnded) and (count := sum(isinstance(step, WorkflowStep) for step in change.steps)):
        thread = replace(thread, results=(*thread.results, replace(excerpt, stop=count)))
        messages, excerpt = messages[count:], replace(excerpt, start=count)
    if messages and not isinstance(change, c.StepEnded):
        thread = replace(thread, messages=thread.messages + messages, excerpts=(*thread.excerpts, excerpt))
    match change:
        case c.TurnOpened(turn=turn):
            if thread.ended:
                under_way = {id: name for id, name in thread.under_way.items() if id not in thread.ended}
                thread = replace(
                    thread, results=(*thread.results, *thread.ended.values()), under_way=under_way, ended={}
                )
            threads[at] = replace(thread, turn=turn, agent_id=turn.agent_id, blocked=False)
            state = replace(state, turns_opened=turn.number)
            if task.redirected and at == ROOT and not thread.verdicts:
                task = replace(task, redirected=False)
        case c.TurnEnded(agent_name=name, steps=steps):
            taken = thread.turns_taken + bool(steps)
            still_open = {call.id for call in unanswered(thread.messages)} if thread.verdicts else ()
            verdicts = {id: verdict for id, verdict in thread.verdicts.items() if id in still_open}
            interrupted = thread.interrupted and not steps
            threads[at] = replace(
                thread, turn=None, turns_taken=taken, verdicts=verdicts, correction=(), interrupted=interrupted
            )
            replies, spent, usage = [each for each in steps if isinstance(each, ModelStep)], usage_of(steps), task.usage
            if replies or spent != NO_USAGE:
                usage = {**usage, name: usage.get(name, NO_USAGE) + spent}
            task = replace(task, model_calls=task.model_calls + len(replies), usage=usage)
            _count(threads, at, model_calls=len(replies), usage=spent)
            assert thread.turn
            counts = dict(state.memory.calls_by_queue)
            counts[thread.turn.queue] = counts.get(thread.turn.queue, 0) + len(replies)
            state = _remember(state, context=context_after(steps, state.memory.context), calls_by_queue=counts)
            if texts := [digest for reply in replies if reply.sent for digest in reply.sent.texts]:
                state = replace(state, known_texts=tuple(dict.fromkeys([*state.known_texts, *texts]))[-TEXTS_KNOWN:])
        case c.MessagesAdded():
            threads[at] = replace(thread, returned=(), waits=(), verdicts={})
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
            kept = (*earlier, replace(last, stop=last.stop - 1)) if last.stop > last.start + 1 else tuple(earlier)
            thread = replace(thread, messages=thread.messages[:-1], excerpts=kept)
            threads[at] = replace(thread, correction=correction, refusals=thread.refusals + 1)
        case c.MemberReturned(response=response, interaction=interaction):
            parent, returned = _close(threads, at), c.Returned(at, thread.assignment.call_id, response)
            if not threads[parent].under_way:
                threads[parent] = replace(threads[parent], returned=(*threads[parent].returned, returned))
            if parent == ROOT:
                task = replace(task, responses=(*task.responses, returned))
            if interaction:
                state = _remember(state, interactions=(*state.memory.interactions, interaction)[-INTERACTIONS_KEPT:])
        case c.Reasoned(content=content, done=done):
            parent = _close(threads, at)
            threads[parent] = replace(threads[parent], thoughts=(*threads[parent].thoughts, content), planned=done)
        case c.WaitBegan(wait=wait):
            threads[at] = replace(thread, waits=(*thread.waits, wait), interrupted=False)
        case c.WaitEnded(wait=wait, verdict=verdict):
            others = tuple(other for other in thread.waits if other.id != wait.id)
            given = {} if verdict.withdrawn or thread.under_way else {wait.call_id: verdict}
            threads[at] = replace(thread, waits=others, verdicts=thread.verdicts | given)
        case c.StepsBegun(names=names, blocked=blocked):
            threads[at] = replace(thread, under_way=thread.under_way | names, blocked=blocked)
        case c.StepEnded(result=result):
            threads[at] = replace(thread, ended={**thread.ended, result.call_id: excerpt})
    return replace(state, task=replace(task, threads=threads))


def _count(
    threads: dict[int, Thread], at: int | None, model_calls: int = 0, moves: int = 0, usage: Usage = NO_USAGE
) -> None:
    for above in lineage(threads, at):
        if above != ROOT:  # The task itself counts for the root.
            thread = replace(threads[above], usage=threads[above].usage + usage)
            threads[above] = replace(thread, model_calls=thread.model_calls + model_calls, moves=thread.moves + moves)


def _close(threads: dict[int, Thread], at: int) -> int:
    """A workflow may end before the members that it called."""
    for below in descendants(threads, at) if threads[at].under_way else ():
        del threads[below]
    parent = threads.pop(at).assignment.parent
    assert parent is not None
    return parent


def _remember(state: State, **fields: Any) -> State:
    return replace(state, memory=replace(state.memory, **fields))
