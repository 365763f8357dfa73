"""Keeping the tasks that have left a session's state within reach, and the summaries that agents write of them."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from teambus.core.conversations import past_key, pasts_of, with_interaction
from teambus.core.state import ROOT, State
from teambus_protocol.schema.commands import Interaction
from teambus_protocol.schema.earlier import NO_SUMMARY, USERS_PAST, Archive, ArchivedTask, EarlierTasks, Summary
from teambus_protocol.schema.messages import Excerpt

MEMBERS_TASKS_SHOWN = 200
"""Of a member's earlier delegations, as long as they fit."""
FAR_BEHIND = 10
"""An agent whose summary lacks more archived tasks goes on from a colleague's, and does not read them all.

All who share a past may be shown the same of it.
"""


def with_archived(state: State, tasks: Sequence[ArchivedTask]) -> State:
    if not tasks:
        return state
    counts = Counter(state.archived) + Counter(key for task in tasks for key in task.pasts)
    return replace(state, archive=replace(state.archive, tasks=(*state.archive.tasks, *tasks)), archived=dict(counts))


def with_delegation(state: State, interaction: Interaction, excerpt: Excerpt) -> State:
    state = replace(state, memory=with_interaction(state.memory, interaction))
    return with_archived(state, [ArchivedTask(pasts_of(interaction), (excerpt,))])


def with_summary(state: State, key: str, agent_id: str, summary: Summary) -> State:
    """Two delegations to one member can each write one. That which covers more stays."""
    by_agent = state.memory.summaries.get(key, {})
    if summary.covers <= by_agent.get(agent_id, NO_SUMMARY).covers:
        return state
    return state.remembering(summaries=state.memory.summaries | {key: by_agent | {agent_id: summary}})


def without_task(state: State, position: int) -> State:
    """Takes a task out of the history, and so out of the count of each summary that covers it."""
    number = state.archived.get(USERS_PAST, 0) + position
    state = replace(state, history=state.history[:position] + state.history[position + 1 :])
    by_agent = {
        agent_id: replace(summary, covers=summary.covers - 1) if summary.covers > number else summary
        for agent_id, summary in state.memory.summaries.get(USERS_PAST, {}).items()
    }
    return state.remembering(summaries=state.memory.summaries | {USERS_PAST: by_agent}) if by_agent else state


def past_key_of(state: State, thread_id: int) -> str:
    threads = state.threads()
    work = threads[thread_id].assignment
    return USERS_PAST if work.parent is None else past_key(work, threads[work.parent].assignment)


def earlier_tasks(state: State, thread_id: int, tokens: int | None) -> EarlierTasks:
    """What the agent of a thread is told of its past, beyond the turn's history."""
    assert state.task
    thread, key, memory = state.task.threads[thread_id], past_key_of(state, thread_id), state.memory
    is_root = thread_id == ROOT
    archived_by_now = state.archived.get(key, 0)
    archived = archived_by_now if is_root else min(thread.assignment.archived, archived_by_now)
    summaries = memory.summaries.get(key, {})
    summary = summaries.get(thread.agent_id, NO_SUMMARY)
    may_show_archived = 0 if is_root else MEMBERS_TASKS_SHOWN
    if archived - may_show_archived - summary.covers > FAR_BEHIND:
        summary = max(summaries.values(), key=lambda each: each.covers, default=NO_SUMMARY)
    own_tasks = tuple(task for task in state.archive.tasks if key in task.pasts)
    return EarlierTasks(
        key=key,
        tokens=tokens,
        archived=archived,
        archive=Archive(own_tasks, state.archive.older) if archived else Archive(),
        archived_by_now=archived_by_now,
        may_show_archived=may_show_archived,
        history_repeats_archive=not is_root and archived > 0,
        own_names=(thread.assignment.label, thread.assignment.answers_as) if thread.assignment.answers_as else None,
        summary=summary,
        summary_has_failed=thread.agent_id in state.task.failed_summaries,
        prefaces=memory.prefaces if is_root else 0,
        lacks_start=is_root and memory.lacks_start,
    )
