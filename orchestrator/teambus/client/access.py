"""Keeping a client that acts for one user away from the sessions of others."""

from teambus.client.link import Link
from teambus.client.pending import state_and_commands
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.commands import Submit, TaskRecord
from teambus_protocol.schema.errors import NotFound
from teambus_protocol.schema.users import NO_USER, may_use
from teambus_protocol.storage.inbox import find_claim
from teambus_protocol.storage.index import Index


async def owner_of(store: Store, key: str) -> str | None:
    """Returns a session's owner, even if its first task is still in the inbox."""
    _, row = await Index(store).session(key)
    if row and row.user_id is not None:
        return row.user_id
    state, actions = await state_and_commands(store, key)
    if state.owner is not None:
        return state.owner
    return next((action.options.user_id or NO_USER for action in actions if isinstance(action, Submit)), None)


async def check_access(link: Link, key: str, what: str) -> None:
    """Raises `NotFound` if the session is another user's. `what` names the thing of it that was asked for."""
    if link.user_id is not None and not may_use(await owner_of(await link.store(), key), link.user_id):
        raise NotFound(f"There is no {what} for this caller.")


async def find_task(link: Link, task_id: str) -> tuple[int, TaskRecord]:
    """Returns a task's record and its position. Raises `NotFound` if there is none, or it is another user's."""
    claimed = await find_claim(await link.store(), task_id)
    if not (claimed and claimed.record):
        raise NotFound(f"There is no task {task_id!r}. `teambus tasks` lists the latest.")
    if claimed.record.user_id != link.user_id:  # Its submitter may read it, even if its session has refused it.
        await check_access(link, claimed.record.key, f"task {task_id!r}")
    return claimed.seq, claimed.record
