"""`ctx.submit`: a coordinator submits the task on the call's behalf.

A worker's login cannot write to inboxes, where it could also approve its own calls. The user and the limit come from
the log, and not from the worker.
"""

import contextlib

from teambus.coordinator.replay import load
from teambus.coordinator.triggers.submitting import claim_for, enqueue_unless_accepted
from teambus.coordinator.writer import SessionWriter
from teambus.core.budget import least
from teambus.core.decide import FromCall
from teambus.core.state import Task
from teambus_protocol.bus.jetstream import MAKE_ROOM, Conflict, Store
from teambus_protocol.bus.sizes import ACCEPT_BELOW, room_below
from teambus_protocol.schema.commands import Submit
from teambus_protocol.schema.errors import InvalidInput, StoreFull
from teambus_protocol.schema.ids import digest, new_call_id, session_key
from teambus_protocol.schema.options import TaskOptions
from teambus_protocol.schema.results import TaskWarning
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.triggers import BY_A_CALL
from teambus_protocol.schema.turns import TaskRequest
from teambus_protocol.schema.users import may_use, not_their_session
from teambus_protocol.storage.inbox import erase_claim, find_claim, message_digest
from teambus_protocol.storage.registry import Registry

_HAS_ENDED = "The call that would submit this task has been stopped or has ended, so nothing was submitted."


async def submit_for_call(store: Store, session: SessionWriter, team: TeamSpec, request: TaskRequest) -> None:
    """Returns once the task is stored, now or by an earlier run of the call. Raises what the call is to be told."""
    state = session.replay.state
    thread_id = next((thread for thread, turn in state.turns().items() if turn.number == request.turn), None)
    if state.task is None or thread_id is None:
        raise InvalidInput(_HAS_ENDED)
    parent, key = state.task, session_key(request.team, request.session_id)
    is_own_session = key == request.key
    target = team if request.team == team.name else (await Registry(store).stored_roster(request.team)).defined
    target_state = state if is_own_session else (await load(store, key)).state
    family = parent.options.family or f"{request.key}.{digest(str(state.deletions), parent.origin or parent.id)}"
    options = _options_of_child(parent, request, family, is_new_session=not target_state.exists)

    if (claimed := await find_claim(store, request.task_id)) is None:
        if request.value_type and not target.is_workflow:
            raise InvalidInput(f"The message must be text, not {request.value_type}. Only a workflow takes a value.")
        if not may_use(target_state.owner, options.user_id):
            raise InvalidInput(not_their_session(request.session_id))
        if await room_below(store, ACCEPT_BELOW, (store.names.sessions, store.names.inboxes)) < len(request.message):
            raise StoreFull(f"The bus's store is full, so this was not accepted. {MAKE_ROOM}.")
        await _count(store, family, least(team, parent, thread_id, "submissions") or 0)
        claimed = await claim_for(store, target, request.task_id, request.session_id, request.message, options)
    if (record := claimed.record) is None:
        return
    if record.key != key or not message_digest(request.message).startswith(record.digest):
        await session.take(team, FromCall(request.turn, _differs(request.task_id)))
    elif is_own_session:
        # Through the inbox it could come after the session's deletion, and outlive that.
        task = Submit(request.task_id, claimed.seq, request.message, options, at=record.at)
        await session.take(team, FromCall(request.turn, task))
        if not await session.replay.log.has_accepted(request.task_id, claimed.seq):
            await erase_claim(store, request.task_id, claimed.seq, retire=False)
            raise InvalidInput(_HAS_ENDED)
    else:
        await enqueue_unless_accepted(store, claimed, request.message, options)


def _options_of_child(parent: Task, request: TaskRequest, family: str, *, is_new_session: bool) -> TaskOptions:
    """A new session gets the labels too, so that an erasure by label finds it."""
    return TaskOptions(
        user_id=parent.options.user_id,
        labels=parent.options.labels if is_new_session else {},
        priority=parent.options.priority,
        trace=parent.options.trace,
        start_at=request.start_at,
        trigger=BY_A_CALL,
        parent_id=parent.id,
        family=family,
    )


async def _count(store: Store, family: str, limit: int) -> None:
    """Counts one more task among all that descend from a first one. A crash can make one count twice."""
    subject = store.names.family(family)
    while True:
        stored = await store.last(store.names.index, subject)
        count = int(stored.data.split()[0]) if stored else 0
        if count >= limit:
            raise InvalidInput(
                f"One task, and those that it has led to, may submit {limit:,} tasks in all, and these have. This one "
                "was not submitted. If they are not going in circles, raise Limits(submissions=...)."
            )
        data = f"{count + 1} {new_call_id()}".encode()  # A write is known by its bytes.
        with contextlib.suppress(Conflict):
            await store.append_after(store.names.index, subject, data, stored.seq if stored else 0)
            return


def _differs(task_id: str) -> TaskWarning:
    return TaskWarning(
        "not_run",
        "A call was run again, and this time gave ctx.submit another message or session. The first stands, as the "
        f"task {task_id}, and the second was not submitted.",
    )
