"""Keeping a client that acts for one user away from the sessions of others."""

from teambus.client.link import Link
from teambus.client.pending import state_and_commands
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.commands import Submit
from teambus_protocol.schema.errors import NotFound
from teambus_protocol.schema.users import NO_USER, may_use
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
