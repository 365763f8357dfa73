"""Building the index from the logs. Every write can be repeated, so a build that was killed is simply done again."""

from teambus.coordinator.filing import file_after, file_before
from teambus.coordinator.replay import Replay
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.commands import SessionRef
from teambus_protocol.storage.index import Index
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.telemetry.logs import log

WINDOW = 64


async def build_index(store: Store) -> None:
    for subjects in store.names.rebuilt_index():
        await store.purge(store.names.index, subjects)
    if logs := await _entries_by_session(store):
        log().warning("building the index from the logs; work waits until that is done", sessions=len(logs))
    for key, seqs in logs.items():
        try:
            await _index_session(store, key, seqs)
        except Undecodable as error:
            log().error("left a session out of the index", key=key, cause=str(error))
    await Index(store).mark_built()


async def file_again(session: SessionLog, after: int) -> None:
    """Files the entries after that one, whose rows and markers the index may have lost."""
    replay, stored = Replay(session), await session.store.get(session.store.names.sessions, after) if after else None
    is_there = stored and stored.subject == session.store.names.log(session.key)
    start = max((await session.open(stored)).base - 1, 0) if stored and is_there else 0
    async for seq, entry in session.read(start):
        if seq > after:
            await file_before(session, replay.state, entry)
            await file_after(session, replay.state, entry)
        replay.take(seq, entry)


async def _entries_by_session(store: Store) -> dict[str, list[int]]:
    """In the order of their latest entries, which their rows must have. It reads by sequence, the quickest way."""
    names, logs, after = store.names, dict[str, list[int]](), 0
    while first := await store.next(names.sessions, ">", after):
        after = first.seq + WINDOW
        for stored in (first, *await store.get_many(names.sessions, range(first.seq + 1, after + 1))):
            if stored and stored.subject.startswith(names.log("")):
                key = names.key_in(stored.subject)
                logs[key] = logs.pop(key, [])
                logs[key].append(stored.seq)
    return logs


async def _index_session(store: Store, key: str, seqs: list[int]) -> None:
    index, replay = Index(store), Replay(SessionLog(store, key))
    for stored in filter(None, await store.get_many(store.names.sessions, seqs)):
        await file_before(replay.log, replay.state, entry := await replay.log.open(stored))
        await file_after(replay.log, replay.state, entry)
        replay.take(stored.seq, entry)
    if (row := replay.row()).status != "absent":
        await index.put_session(key, row)
    for wait in replay.state.waits():
        if wait.has_marker and not await store.last(store.names.registry, store.names.parked(wait.id)):
            await index.put_wait(wait.id, SessionRef(row.team, row.session_id, row.seq))
