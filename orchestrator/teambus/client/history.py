"""Reading a session's past out of its whole log."""

from collections.abc import AsyncIterator

import msgspec
from msgspec.structs import replace

from teambus.core.conversations import is_passing
from teambus.core.fold import apply
from teambus.core.history import bounded, excerpts_of
from teambus.core.state import ROOT, State
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import Begin, Interaction, Past
from teambus_protocol.schema.earlier import USERS_PAST
from teambus_protocol.schema.errors import NotFound
from teambus_protocol.schema.messages import AssistantMessage, Message, UserMessage
from teambus_protocol.schema.users import USER_LABEL
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.session_log import SessionLog


async def conversation(log: SessionLog) -> list[Message]:
    """Returns the whole conversation, the running task's part included."""
    state, shown = State(), list[Message]()
    async for _, state, shown in _replay(log):  # noqa: B007
        pass
    if state.task:
        messages = state.task.threads[ROOT].messages
        shown += messages[:1] if state.task.guarded else messages
    return shown


async def initial_history(log: SessionLog) -> list[Message]:
    """Returns what a session that was forked or begun with a past had before its first task."""
    async for change, state, _ in _replay(log):
        if isinstance(change, c.SessionBegun):
            return _shown_of(change.past)
        if state.exists:
            break
    return []


def latest_that_fit(messages: tuple[Message, ...], limit: int) -> tuple[Message, ...]:
    """Returns what a session with that limit on its history would remember of these messages."""
    # `bounded` counts whole tasks, so by itself it would drop a greeting that comes before the first request.
    opening = UserMessage("")
    return tuple(message for message in bounded((opening, *messages), limit + 1) if message != opening)


async def as_of(log: SessionLog, session_id: str, task_id: str | None) -> Begin:
    """Returns what the session remembered when that task had finished, or by default when its last one had."""
    found, state = None, State()
    labels, delegations = set[tuple[str, str]](), list[Interaction]()
    async for change, state, conversation in _replay(log):
        labels.update(label for label in c.labels_in(change) if label[0] != USER_LABEL)
        delegations += _lasting_delegations_in(change)
        if isinstance(change, c.SessionDeleted):
            found, labels, delegations = None, set(), []
        elif (isinstance(change, c.SessionBegun) and task_id is None) or (
            isinstance(change, c.TaskFinished) and task_id in (None, change.result.task_id)
        ):
            found, former_labels = state, tuple(sorted(labels - state.memory.labels.items()))
            said, count, delegated = conversation, len(conversation), len(delegations)
    if found is None:
        which = "no finished task" if task_id is None else f"no finished task {task_id!r}"
        raise NotFound(f"The session {session_id!r} has {which} to fork from. `teambus tasks` lists its tasks.")
    shown = tuple(said[:count])
    reader = HistoryReader(log.store)
    archived = await reader.latest_archived(log.key, found.archive, USERS_PAST, found.archived.get(USERS_PAST, 0))
    excerpts = [*(excerpt for task in archived for excerpt in task.excerpts), *excerpts_of(found.history)]
    history = tuple(await reader.read(log.key, excerpts))
    is_banned = found.memory.banned or state.memory.banned  # A fork is no way round a ban.
    memory = replace(found.memory, banned=is_banned, user_id=found.owner, interactions=tuple(delegations[:delegated]))
    past = Past(**msgspec.structs.asdict(memory), history=history, archived=len(archived))
    return Begin(past, None if shown == history else shown, forked=True, former_labels=former_labels)


def _lasting_delegations_in(change: c.Change) -> tuple[Interaction, ...]:
    if isinstance(change, c.MemberReturned) and change.interaction and not is_passing(change.interaction.conversation):
        return (change.interaction,)
    return change.past.memory.interactions if isinstance(change, c.SessionBegun) else ()


async def _replay(log: SessionLog) -> AsyncIterator[tuple[c.Change, State, list[Message]]]:
    """Yields each change, the state after it, and what clients may see of the tasks finished so far.

    A list that has been yielded only ever grows, so its length at the time says what it then held.
    """
    state, shown = State(), list[Message]()
    unanswered: dict[tuple[int, int], list[Message]] = {}  # By the place of their task's request in the log.
    async for seq, entry in log.read():
        for position, change in enumerate(entry.changes):
            if isinstance(change, c.SessionDeleted):
                shown = []
            elif isinstance(change, c.SessionBegun):
                shown = _shown_of(change.past)
            elif isinstance(change, c.TaskResumed):  # The retry has the failed task's messages, and takes its place.
                replaced = set(map(id, unanswered.pop((change.failed_request.seq, change.failed_request.change), ())))
                shown = [message for message in shown if id(message) not in replaced]
            elif isinstance(change, c.TaskFinished) and state.task and state.task.id == change.result.task_id:
                root, result = state.task.threads[ROOT], change.result
                checked = [AssistantMessage(result.content, agent_name=result.agent_name)] if result.content else []
                messages = [root.messages[0], *checked] if state.task.guarded else [*root.messages]
                shown += messages
                if result.status != "done":
                    unanswered[root.excerpts[0].seq, root.excerpts[0].change] = messages
            state = apply(state, change, seq, position)
            yield change, state, shown


def _shown_of(begin: Begin) -> list[Message]:
    return list(begin.memory.history if begin.shown is None else begin.shown)
