"""Comparing a session's log with the other streams, any of which may have lost its last writes.

That can only happen while the server is down, so a coordinator looks each time that it connects. It checks a session
before it next decides anything for it, and meanwhile goes through those that nobody asks about.

| Stream            | How its loss shows                        | What is done                                 |
|-------------------|-------------------------------------------|----------------------------------------------|
| sessions          | The index, or a turn's number, is ahead   | The tasks concerned fail, and say why        |
| turns             | An open turn is not in its queue          | It is sent again, or fails if it had begun   |
| journals          | A witness is ahead (see `journal.py`)     | The task fails, with its outcome unknown     |
| journals          | A report is ahead                         | The journal is closed before the turn ends   |
| inboxes, registry | A wake-up, a ticket or a marker is absent | It is sent again                             |
| index             | A session's row is behind                 | The entries since that row are filed again   |
"""

import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

import anyio
from msgspec.structs import replace

from teambus.coordinator.replay import Replay
from teambus.core.losses import Loss
from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.bus.names import ALL
from teambus_protocol.bus.streams import JournalsBegin, ensure_streams, journals_begin
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import Entry, OpenTurn, deletion_in
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.commands import Submit, WakeUp
from teambus_protocol.schema.ids import team_keys
from teambus_protocol.schema.options import TaskOptions
from teambus_protocol.schema.turns import Report
from teambus_protocol.storage.content import unpack
from teambus_protocol.storage.inbox import record_at
from teambus_protocol.storage.index import Index, SessionRow
from teambus_protocol.storage.journal import Journal

SESSIONS_IN_A_READ = 64


@dataclass(frozen=True)
class Survey:
    """The store as it was just after a connection was made."""

    connected_at: float
    log_end: int
    journals_begin: JournalsBegin
    last_turns: dict[str, int]
    """By session, the highest number among its queued turns, journals and witnesses."""

    def covers(self, replay: Replay) -> bool:
        """Whether the session had anything stored by then."""
        return 0 < replay.seq <= self.log_end or replay.log.key in self.last_turns


class Surveyor:
    """Makes one survey of a team's sessions for each connection."""

    def __init__(self, store: Store, team: str) -> None:
        self._store, self._keys = store, team_keys(team)
        self._survey: Survey | None = None
        self._surveying = anyio.Lock()

    async def current(self) -> Survey:
        while not self._survey or self._survey.connected_at != self._store.bus.reconnected_at:
            async with self._surveying:
                if not self._survey or self._survey.connected_at != self._store.bus.reconnected_at:
                    self._survey = await self._look()
        return self._survey

    async def _look(self) -> Survey:
        store, names, connected_at = self._store, self._store.names, self._store.bus.reconnected_at
        if not await store.api(f"STREAM.INFO.{names.journals}"):
            await ensure_streams(store)
        last_turns: dict[str, int] = {}
        for key, number in (
            *map(names.turn_in, await store.subjects(names.turns, names.turns_of(key=self._keys))),
            *map(names.key_and_number_in, await store.subjects(names.journals, names.journal(self._keys, ALL))),
            *map(names.key_and_number_in, await store.subjects(names.index, names.witness(self._keys, ALL))),
        ):
            last_turns[key] = max(last_turns.get(key, 0), number)
        log_end = (await store.info(names.sessions)).state["last_seq"]
        return Survey(connected_at, log_end, await journals_begin(store), last_turns)

    async def sessions_to_check(self) -> AsyncIterator[list[str]]:
        """Yields, in batches, the keys of all sessions but the deleted, and the idle whose row is up to date."""
        store, names = self._store, self._store.names
        logs = await store.subjects(names.sessions, names.log(self._keys))
        rows = await store.subjects(names.index, names.session_row(self._keys))
        keys = sorted({".".join(subject.split(".")[-2:]) for subject in (*logs, *rows)})
        for start in range(0, len(keys), SESSIONS_IN_A_READ):
            some = keys[start : start + SESSIONS_IN_A_READ]
            stored_rows = await store.last_many(names.index, [names.session_row(key) for key in some])
            lasts = await store.last_many(names.sessions, [names.log(key) for key in some])
            at_rest = await anyio.gather(*map(self._is_at_rest, some, stored_rows, lasts))
            if to_check := [key for key, is_at_rest in zip(some, at_rest, strict=True) if not is_at_rest]:
                yield to_check

    async def _is_at_rest(self, key: str, stored_row: Stored | None, last: Stored | None) -> bool:
        if stored_row and last:
            row = await Index(self._store).open_row(stored_row)
            if not (row and row.seq == last.seq and row.status == "idle"):
                return False
            return not row.next_start or await self._will_wake_by(key, row.next_start)
        with contextlib.suppress(Undecodable):  # A deleted session has no row.
            return bool(last and deletion_in((await unpack(self._store, last.data, Entry)).changes))
        return False

    async def _will_wake_by(self, key: str, at: float) -> bool:
        stored = await self._store.last(self._store.names.inboxes, self._store.names.wake_up(key))
        return stored is not None and codec.decode(stored.data, WakeUp).at == at


async def find_loss(replay: Replay, survey: Survey, row: SessionRow | None, filed_up_to: int) -> Loss | None:
    """The survey and the index were read before the log, so neither is ahead of it unless it has lost entries.

    `filed_up_to` is a sequence that the index says the log has reached, even if `row` cannot be read.
    """
    store, key, state = replay.log.store, replay.log.key, replay.state
    is_index_ahead = filed_up_to > replay.seq
    row = row if is_index_ahead else None
    last_turn = max(survey.last_turns.get(key, 0), row.turns_opened if row else 0)
    has_lost_turns = last_turn > state.turns_opened
    is_restored = bool(state.unfinished()) and replay.seq <= survey.journals_begin.log
    has_lost_messages = False
    for turn in state.turns().values():
        has_lost_messages |= await _has_lost_its_message(store, key, turn)
    if not (has_lost_turns or is_index_ahead or is_restored or has_lost_messages):
        return None
    for number in range(state.turns_opened + 1, survey.last_turns.get(key, 0) + 1):
        await Journal(store, key, number).close()
    # An overdue turn that ended in the lost part of the log may no longer have a journal.
    has_lost_turns |= is_index_ahead and any(turn.deadline < time.time() for turn in state.turns().values())
    may_lack_tasks = has_lost_turns or is_index_ahead or is_restored
    missing = [task async for task in _tasks_missing_from_log(replay)] if may_lack_tasks else []
    return Loss(
        stops_task=has_lost_messages or is_index_ahead,
        has_unknown_work=has_lost_turns or (is_restored and await _would_have_gone_on(replay, survey)),
        is_restored=is_restored,
        last_turn=last_turn,
        tasks=tuple(missing),
        was_banned=bool(row and row.banned),
    )


async def checked_against_journal(report: Report, replay: Replay, survey: Survey) -> Report:
    """Closes the journal of a turn that is about to end, if it has lost the end that the report tells of.

    To another worker that turn looks unfinished, and it would go on calling tools for a task that has moved on. If one
    has claimed it already, nobody knows all that has run.
    """
    end = report.journal_end
    if end is None or report.seq > survey.log_end:
        return report
    journal = Journal(replay.log.store, report.key, report.number)
    if await journal.reaches(end):
        return report
    await replay.catch_up()
    if not any(report.is_of(turn.number, turn.deadline) for turn in replay.state.turns().values()):
        return report
    await journal.close()
    is_taken_over = any((claim.worker, claim.number) not in end.claims for claim in journal.claims)
    return replace(report, has_lost_steps=report.has_lost_steps or is_taken_over)


async def _has_lost_its_message(store: Store, key: str, turn: OpenTurn) -> bool:
    """Whether a turn was claimed, and has left its queue. It leaves only after the log has its end."""
    await (journal := Journal(store, key, turn.number)).read()
    if not journal.claims:
        return False
    message = await store.get(store.names.turns, journal.claims[0].message)
    return not message or store.names.turn_in(message.subject) != (key, turn.number)


async def _would_have_gone_on(replay: Replay, survey: Survey) -> bool:
    """Whether a session in a copy needed nobody's help to move on, and so has in the store that was copied."""
    store, waits = replay.log.store, replay.state.waits()
    is_due = any(wait.until and wait.until <= time.time() for wait in waits)
    if replay.state.turns() or replay.state.held or not waits or is_due:
        return True
    oldest_command = await store.next(store.names.inboxes, store.names.inbox(replay.log.key), 0)
    return oldest_command is not None and oldest_command.seq <= survey.journals_begin.inboxes


async def _tasks_missing_from_log(replay: Replay) -> AsyncIterator[Submit]:
    """A task is filed in the index before its entry is stored. Its message is gone."""
    store, key = replay.log.store, replay.log.key
    for seq in sorted(await Index(store).tasks_of(key)):
        record = await record_at(store, seq) if seq > replay.state.highest_record else None
        if record and record.key == key and not await _was_filed_before_its_record(store, key, seq):
            replay.session_id = record.session_id
            yield Submit(record.task_id, seq, "(lost)", TaskOptions(user_id=record.user_id), at=record.at)


async def _was_filed_before_its_record(store: Store, key: str, seq: int) -> bool:
    """Then the row is a lost task's, and a new task has been given the same sequence."""
    row = await store.last(store.names.index, store.names.task_row(key, seq))
    record = await store.get(store.names.sessions, seq)
    return bool(row and record and row.stored_at < record.stored_at)
