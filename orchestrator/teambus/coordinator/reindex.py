"""Building the index from the logs. Every write can be repeated, so a build that was killed is simply done again."""

import contextlib

from teambus.coordinator.replay import load
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.commands import SessionRef
from teambus_protocol.storage.index import Index
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.telemetry.logs import log


async def build_index(store: Store) -> None:
    index, names = Index(store), store.names
    keys: dict[str, None] = {}
    """In the order of their latest entries, which is the order that their rows must have."""
    async for stored in store.scan(names.sessions, names.log(f"{ALL}.{ALL}")):
        if not keys:
            log().warning("building the index from the logs; work waits until that is done")
        keys.pop(key := names.key_in(stored.subject), None)
        keys[key] = None
        with contextlib.suppress(Undecodable):
            await index.put_tasks(stored.seq, await SessionLog(store, key).open(stored))
    for key in keys:
        try:
            row = (await load(store, key)).row()
        except Undecodable as error:
            log().error("left a session out of the index", key=key, cause=str(error))
            continue
        await index.put_session(key, row)
        for approval in row.approvals:
            if not await store.last(names.registry, names.parked(approval.id)):
                await index.put_wait(approval.id, SessionRef(row.team, row.session_id, row.seq))
    await index.mark_built()
