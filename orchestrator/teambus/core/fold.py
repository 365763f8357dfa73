"""How each change in a session's log alters its state. Changes to one thread are in `fold_thread.py`."""

import bisect
from typing import assert_never

from msgspec.structs import replace

from teambus.core.archive import with_archived, with_delegation, without_task
from teambus.core.conversations import is_passing, without_passing
from teambus.core.fold_thread import apply_to_thread
from teambus.core.history import extended, split_into_tasks
from teambus.core.state import ROOT, STACK_DEPTH, State, Task, Thread
from teambus.core.warnings import added
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import PREVIEW_CHARS, Memory, Past, Signal, Submit
from teambus_protocol.schema.earlier import USERS_PAST, Archive, ArchivedTask, Place
from teambus_protocol.schema.messages import Excerpt
from teambus_protocol.schema.results import Result
from teambus_protocol.schema.users import NO_USER


def apply(state: State, change: c.Change, seq: int, position: int) -> State:
    """Returns the state after `change`, which is at that `position` in the entry `seq`."""
    messages = c.messages_in(change)
    excerpt = Excerpt(seq, position, 0, len(messages))
    if isinstance(change, c.ThreadChange):
        return apply_to_thread(state, change, messages, excerpt)
    if messages and not state.title:
        state = replace(state, title=next((m.content for m in messages if m.role == "user"), "")[:PREVIEW_CHARS])
    match change:
        case c.TaskAccepted(task):
            if state.owner is None:
                state = state.remembering(user_id=task.options.user_id or NO_USER)
            if labels := task.options.labels:
                state = state.remembering(labels=state.memory.labels | labels)
            return replace(
                _with_unstarted(state, task, excerpt),
                exists=True,
                highest_record=max(state.highest_record, task.record),
                cancelled_early=tuple(record for record in state.cancelled_early if record != task.record),
            )
        case c.TaskDue():
            return replace(state, queue=(*state.queue, state.scheduled[0]), scheduled=state.scheduled[1:])
        case c.CancelledEarly(record):
            return replace(state, cancelled_early=(*state.cancelled_early, record))
        case c.TurnsSkipped(up_to):
            return replace(state, turns_opened=up_to)
        case c.TaskHeld():
            return replace(state, held=change)
        case c.HoldEnded():
            return replace(state, held=None)
        case c.TaskStarted():
            return _start_task(state, change)
        case c.TaskResumed():
            return _resume_task(state, change)
        case c.TaskFinished(result):
            return _finish_task(_without_signals(state, result.task_id), result)
        case c.SignalAccepted():
            return _with_signals(state, change.task_id, (*state.signals, change.signal), (change.signal.key,))
        case c.DeletionRequested():
            return replace(state, deletion=state.deletion or c.SessionDeleted())
        case c.TaskHalted():
            assert state.task
            return replace(state, task=replace(state.task, joining=change.joining))
        case c.ClockSet():
            assert state.task
            return replace(state, task=replace(state.task, deadline=change.deadline, paused_at=change.paused_at))
        case c.Warned():
            assert state.task
            return replace(state, task=replace(state.task, warnings=added(state.task.warnings, [change.warning])))
        case c.BriefSet():
            return state.remembering(briefs={**state.memory.briefs, "/".join(change.path): change.brief})
        case c.AgentChanged():
            running = state.task and replace(state.task, redirected=change.reason in ("switch", "back"))
            return replace(state, exists=True, task=running).remembering(stack=change.stack[-STACK_DEPTH:])
        case c.AgentRepointed():
            return replace(state, exists=True, refs={**state.refs, change.member_id: change.target})
        case c.BanSet(banned):
            return replace(state, exists=True).remembering(banned=banned)
        case c.Emitted():
            return replace(state, exists=True)
        case c.SessionBegun(past):
            return _begin(state, past.memory, excerpt)
        case c.SessionClaimed(user_id):
            return state.remembering(user_id=user_id)
        case c.TasksArchived(archive):
            return replace(state, archive=Archive(state.archive.tasks[len(archive.tasks) :], Place(seq, position)))
        case c.SessionDeleted():
            # Turn numbers go on, because the journals of the old ones still fence workers.
            return State(turns_opened=state.turns_opened, deletions=state.deletions + 1)
        case c.OutputCancelled() | c.Refused():
            return state
        case _:
            assert_never(change)


def _with_unstarted(state: State, task: Submit, excerpt: Excerpt) -> State:
    if (start_at := task.options.start_at) is None:
        return replace(state, queue=(*state.queue, (task, excerpt)))
    place = bisect.bisect(state.scheduled, start_at, key=lambda each: each[0].options.start_at or 0)
    return replace(state, scheduled=(*state.scheduled[:place], (task, excerpt), *state.scheduled[place:]))


def _begin(state: State, past: Past, excerpt: Excerpt) -> State:
    memory = Memory(*(getattr(past, name) for name in Memory.__struct_fields__))
    tasks = split_into_tasks(past.history, excerpt)
    state = replace(state, exists=True, memory=replace(memory, interactions=()), history=tasks[past.archived :])
    state = with_archived(state, [ArchivedTask((USERS_PAST,), task.excerpts) for task in tasks[: past.archived]])
    for number, interaction in enumerate(past.interactions):  # Their messages follow the history's, two for each.
        start = len(past.history) + 2 * number
        state = with_delegation(state, interaction, replace(excerpt, start=start, stop=start + 2))
    return state


def _start_task(state: State, change: c.TaskStarted) -> State:
    submit, request = state.queue[0]
    task = Task(
        id=submit.task_id,
        record=submit.record,
        origin=submit.retry.origin if submit.retry else "",
        options=submit.options.once_started(state.memory.labels),
        first_queue=change.queue,
        started=change.at,
        deadline=change.deadline,
        guarded=change.guarded,
        keep=change.keep,
        attachments={"": submit.attachments},
        threads={ROOT: Thread(change.assignment, messages=(submit.request,), excerpts=(request,))},
    )
    state = state.remembering(context=state.memory.context | submit.options.context)
    return replace(state, queue=state.queue[1:], held=None, task=task)


def _resume_task(state: State, change: c.TaskResumed) -> State:
    """The retry takes the failed task's place in the history."""
    assert state.task
    task = replace(
        state.task, transfers=change.transfers, responses=change.responses, warnings=change.warnings, has_run_code=True
    )
    sent_since = (
        signal for signal in state.signals if signal.task_id != task.id or signal.key not in change.signal_keys
    )
    state = _with_signals(state, task.id, (*change.signals, *sent_since), change.signal_keys)
    requests = [(past.excerpts[0].seq, past.excerpts[0].change) for past in state.history]
    if (failed := (change.failed_request.seq, change.failed_request.change)) in requests:
        state = without_task(state, requests.index(failed))
    return replace(state, task=task)


def _with_signals(state: State, task_id: str, signals: tuple[Signal, ...], new_keys: tuple[str, ...]) -> State:
    keys = (*state.signal_keys.get(task_id, ()), *new_keys)
    return replace(state, signals=signals, signal_keys=state.signal_keys | {task_id: keys})


def _without_signals(state: State, task_id: str) -> State:
    if task_id not in state.signal_keys:
        return state
    signals = tuple(signal for signal in state.signals if signal.task_id != task_id)
    keys = {other: keys for other, keys in state.signal_keys.items() if other != task_id}
    return replace(state, signals=signals, signal_keys=keys)


def _finish_task(state: State, result: Result) -> State:
    if state.held and state.held.task_id == result.task_id:
        state = replace(state, held=None)
    if state.task is None or state.task.id != result.task_id:  # It never started.
        queue, scheduled = (
            tuple(each for each in tasks if each[0].task_id != result.task_id)
            for tasks in (state.queue, state.scheduled)
        )
        return replace(state, queue=queue, scheduled=scheduled)
    root = state.task.threads[ROOT]
    request, *rest = root.excerpts
    if result.status != "done":
        request = replace(request, unanswered=result.status)
    older, history = extended(state.history, root.messages, (request, *rest), state.task.keep)
    archived = {key: count for key, count in state.archived.items() if not is_passing(key)}
    state = replace(state, task=None, history=history, archived=archived, memory=without_passing(state.memory))
    return with_archived(state, [ArchivedTask((USERS_PAST,), past.excerpts) for past in older])
