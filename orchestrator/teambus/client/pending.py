"""Commands that are stored, and that no coordinator has taken yet."""

import contextlib
from collections.abc import AsyncIterator

from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.commands import Action, Command
from teambus_protocol.storage.content import unpack


async def commands_in_inbox(store: Store, keys: str) -> AsyncIterator[tuple[int, Action]]:
    """Each with its sequence. A command moves from here to the log, so read this first."""
    async for stored in store.scan(store.names.inboxes, store.names.inbox(keys)):
        with contextlib.suppress(Undecodable):
            yield stored.seq, (await unpack(store, stored.data, Command)).action
