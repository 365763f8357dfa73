"""One session in a coordinator: load, decide, store, then send."""

import time
from collections import defaultdict, deque
from typing import Any, NamedTuple

import anyio

from teambus.coordinator.admission.news import News
from teambus.coordinator.admission.tickets import Admission
from teambus.coordinator.erase import erase_deleted, erase_raw_input
from teambus.coordinator.filing import file_after, file_before, mark_new_waits
from teambus.coordinator.notices import store_notices
from teambus.coordinator.outbox import Outbox
from teambus.coordinator.publish import publish_event, trace
from teambus.coordinator.reconcile import Survey, Surveyor, checked_against_journal, find_loss
from teambus.coordinator.reindex import file_again
from teambus.coordinator.replay import Replay
from teambus.coordinator.rewrite_files import rewritten_file
from teambus.coordinator.tally import Tally
from teambus.coordinator.team_code import TeamCode
from teambus.core.decide import Input, decide
from teambus.core.decision import (
    Close,
    Closed,
    Decision,
    Halt,
    IsServed,
    Parse,
    Question,
    Read,
    Recall,
    Reread,
    Rewrite,
    RewriteFile,
    Room,
    Seen,
    Unanswered,
    Validate,
)
from teambus.core.losses import Loss
from teambus.core.state import State
from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import Conflict, Reconnected, Store, Stored
from teambus_protocol.schema.changes import Entry
from teambus_protocol.schema.codec import Damaged, TooNew
from teambus_protocol.schema.commands import Command, Delete, Submit
from teambus_protocol.schema.cursors import Cursor
from teambus_protocol.schema.events import StoredEvent
from teambus_protocol.schema.messages import unanswered
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.turns import Report
from teambus_protocol.storage.content import set_aside, text_of, unpack
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.inbox import is_still_claimed
from teambus_protocol.storage.index import Index, SessionRow
from teambus_protocol.storage.journal import Journal, clock_margin
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.telemetry.logs import log


class Received(NamedTuple):
    """Where a command came from."""

    session_id: str
    user_id: str | None
    message: Stored
    connected_at: float
    """Behind a later connection the store may have gone back, so the command must then be read again."""


class SessionWriter:
    """All of this is a cache. Any coordinator may take any input, and the log's compare-and-set keeps them in line."""

    def __init__(
        self,
        store: Store,
        code: TeamCode,
        history: HistoryReader,
        admission: Admission,
        surveyor: Surveyor,
        tally: Tally,
        key: str,
    ) -> None:
        self._store, self._names, self._code, self._history, self._key = store, store.names, code, history, key
        self._index, self._admission, self._surveyor, self._tally = Index(store), admission, surveyor, tally
        self.replay = Replay(SessionLog(store, key))
        self.lock = anyio.Lock(fast_acquire=True)
        self._outbox = Outbox(self.replay, code.kinds)
        self._unpublished: deque[tuple[State, int, Entry]] = deque()
        """Entries that we have stored, each with the state before it."""
        self._published = Cursor()
        self._reconciled_with: Survey | None = None
        self._forget(store.bus.reconnected_at)

    def _forget(self, connected_at: float) -> None:
        self.replay.forget()
        self._connected_at = connected_at
        self._row: SessionRow | None = None
        self._row_place = self._row_admitted = self._deletions_erased = self._input_erased = self._inbox_read = 0

    async def take_commands(self, team: TeamSpec) -> int:
        """Takes what waits in the inbox, oldest first, and returns the sequence reached."""
        store, inboxes = self._store, self._names.inboxes
        while True:
            await self.reconcile(team)
            connected_at = self._connected_at
            if not (stored := await store.next(inboxes, self._names.inbox(self._key), self._inbox_read)):
                return max(self._inbox_read, self.replay.admitted)
            try:
                if not self.replay.has_taken(stored):
                    await self._take_command(team, stored, connected_at)
            except TooNew as error:  # Those behind it wait too, to keep their order.
                log().warning("leaving a command for a newer teambus", subject=stored.subject, cause=str(error))
                return stored.seq - 1
            if connected_at == store.bus.reconnected_at:
                self._inbox_read = stored.seq

    async def _take_command(self, team: TeamSpec, stored: Stored, connected_at: float) -> None:
        store, inboxes = self._store, self._names.inboxes
        try:
            command: Command = await unpack(store, stored.data, Command)
            if isinstance(command.action, Submit):  # A task whose parts are gone would block its session.
                await text_of(store, command.action.request)
        except Damaged as error:
            if connected_at == store.bus.reconnected_at:
                await set_aside(store, inboxes, self._key, stored, error)
                await store.delete(inboxes, stored.seq, overwrite=True)
            return
        cause: Input = command.action
        copied_at = (await self._surveyor.current()).journals_begin.log
        if isinstance(cause, Submit) and cause.record <= copied_at and not cause.is_for_later(time.time()):
            cause = Loss(tasks=(cause,))  # It was waiting when the store was copied, and has run since.
        await self.take(team, cause, Received(command.session_id, command.user_id, stored, connected_at))

    async def take(
        self, team: TeamSpec, cause: Input, command: Received | None = None, room: Room | None = None
    ) -> None:
        """Decides and stores. A command always leaves an entry, which its sender takes as the reply.

        `room` stands in for what admission would say.
        """
        answers_by_connection = defaultdict[float, dict[Question[Any], Any]](dict)
        while True:
            await self.reconcile(team)
            if command and (self.replay.has_taken(command.message) or command.connected_at != self._connected_at):
                return
            if isinstance(cause, Report):
                cause = await checked_against_journal(cause, self.replay, await self._surveyor.current())
            if await self._try_to_take(team, cause, command, answers_by_connection[self._connected_at], room):
                return

    async def _try_to_take(
        self,
        team: TeamSpec,
        cause: Input,
        command: Received | None,
        answers: dict[Question[Any], Any],
        room: Room | None = None,
    ) -> bool:
        """Returns False if the log had moved on, and the decision must be made again."""
        replay = self.replay
        session_id = command.session_id if command else replay.session_id
        used_since_idle = isinstance(cause, Delete) and cause.idle_since not in (None, replay.seq)
        room = room or self._admission.lanes.room_for(self._key)
        while True:
            decision = Decision(team, self._code.kinds, session_id, replay.state, time.time(), answers, room)
            decision.caller = command.user_id if command else None
            try:
                decide(decision, None if used_since_idle else cause)
                break
            except Unanswered as asked:
                # Answers cost time, or close journals, so they are not sought for a stale state.
                if await replay.catch_up():
                    return False
                answers[asked.question] = await self._answer(asked.question)
            except Exception:
                # A workflow's report can build on entries that we have not read, and make no sense without them.
                if await replay.catch_up():
                    return False
                raise
        if not decision.changes and (not command or used_since_idle):
            # With nothing to store there is no compare-and-set to tell us that our state is stale.
            return not await replay.catch_up()
        entry = Entry(
            team=team.name,
            session_id=session_id,
            at=decision.now,
            writer=self._store.bus.instance,
            user_id=decision.state.owner or None,
            previous=replay.seq,
            admitted=command.message.seq if command else 0,
            admitted_at=command.message.stored_at if command else 0,
            changes=tuple(decision.changes),
            snapshot=replay.snapshot_before(decision.changes),
            base=replay.base,
        )
        # Before it is stored, or every session that is deciding at this moment would be given the same room.
        self._admission.note(news := News.of_entry(self._key, replay.state, entry, decision.state))
        await file_before(replay.log, replay.state, entry)
        await mark_new_waits(replay.log, replay.state, decision.state, entry)
        if team.notifies:
            await store_notices(replay.log, replay.state, entry)
        try:
            seq = await replay.log.append(entry, connected_at=self._connected_at)
        except Conflict:
            await replay.catch_up()
            return False
        self._unpublished.append((replay.state, seq, entry))
        replay.take(seq, entry)
        self._tally.note(seq, entry)
        await self._admission.tell_peers(news)
        return True

    async def send(self, team: TeamSpec) -> None:
        """Does whatever the state calls for. After a crash, the input that comes again leads here again."""
        while True:
            try:
                return await self._try_to_send(team)
            except Reconnected:
                await self.reconcile(team)

    async def _try_to_send(self, team: TeamSpec) -> None:
        replay = self.replay
        if not self._unpublished and self._outbox.has_unsent_turns():
            await self.take(team, None)  # Another process opened it, and its agent may have left the team since.
        if not self._unpublished:
            self._admission.note(News.of_state(self._key, replay.state))
        if replay.state.deletions > self._deletions_erased:
            await erase_deleted(replay.log, replay.state.deletions, self._tally)
            self._deletions_erased, self._row, self._row_place = replay.state.deletions, None, 0
        if team.policy.rewrites_input and replay.admitted != self._input_erased:
            await erase_raw_input(replay)
            self._input_erased = replay.admitted
        await self._outbox.send(team, self._connected_at)
        while self._unpublished:
            before, seq, entry = self._unpublished.popleft()
            for event in self._published.rest_of(seq, entry):
                await publish_event(self._store.bus, self._key, event)
            trace(self._key, before, entry)
            if before.deletions == replay.state.deletions:
                await file_after(replay.log, before, entry)
            still_open = {wait.id for wait in replay.state.waits()}
            for wait in before.waits():
                if wait.id not in still_open and wait.has_marker:
                    await self._index.end_wait(wait.id)
        # A running session's row would be out of date again at once. But after a command it is always written, since
        # it is then the only sign of that command if the log loses the entry.
        row, known = replay.row(), self._row
        runs_on = known and known.status == row.status == "running" and replay.admitted == self._row_admitted
        if row.status != "absent" and row != known and not runs_on:
            self._row_place = await self._index.put_session(self._key, row, self._row_place)
            self._row, self._row_admitted = row, replay.admitted

    async def publish_early(self, news: StoredEvent) -> None:
        """What this leaves out is published when its turn ends."""
        if any(turn.number == news.event.turn for turn in self.replay.state.turns().values()):
            for event in self._published.early(news):
                await publish_event(self._store.bus, self._key, event)

    async def reconcile(self, team: TeamSpec, *, even_if_new: bool = False) -> None:
        """Checks the session against the other streams, once for each connection."""
        while (survey := await self._surveyor.current()) is not self._reconciled_with:
            if survey.connected_at != self._connected_at:  # What we remember may be more than the log has kept.
                self._forget(survey.connected_at)
                even_if_new = True
            if not (even_if_new or survey.covers(self.replay)):
                return
            if await self._try_to_reconcile(team, survey):
                self._reconciled_with = survey

    async def _try_to_reconcile(self, team: TeamSpec, survey: Survey) -> bool:
        """Returns False if the log moved on meanwhile, since what looked like a loss may be a turn's orderly end."""
        replay = self.replay
        self._row_place, row = await self._index.session(self._key)
        # A row cannot be read if the record that seals it was lost, and with that the entries after the record.
        filed_up_to = row.seq if row else self._row_place and await self._index.record_sealing_session(self._key)
        await replay.catch_up()
        replay.session_id = replay.session_id or (row.session_id if row else "")
        if loss := await find_loss(replay, survey, row, filed_up_to):
            if not await self._try_to_take(team, loss, None, {}):
                return False
            log().warning("the store has lost writes about a session, or was restored", session=replay.session_id)
            await self._index.remove_session(self._key)
            self._row_place, row = 0, None
        if row and row.seq == replay.seq:
            self._row, self._row_admitted = row, replay.admitted
        else:
            await file_again(replay.log, after=row.seq if row else 0)
        await self._outbox.check_store(team)
        return True

    async def _answer(self, question: Question[Any]) -> Any:
        match question:
            case Validate():
                return await self._code.validate(question)
            case Rewrite():
                return await self._code.rewrite(question)
            case RewriteFile(file):
                return await rewritten_file(self._store, self._key, self._code, file)
            case Parse():
                return await self._code.parse(question)
            case Recall(excerpts):
                return await self._history.read(self._key, excerpts)
            case Read(message):
                return await text_of(self._store, message)
            case IsServed(queue):
                return any(queue in worker.queues for worker in await presence.workers(self._store.bus))
            case Reread(task_id, record):
                return await self.replay.log.entries_of(task_id, record)
            case Close(turns):
                return [await self._close(number) for number in turns]
            case Halt(turns):
                return [number for number in turns if not await Journal(self._store, self._key, number).halt()]
            case Seen(task_id, record):
                if await self.replay.log.has_accepted(task_id, record):
                    return True
                # An erasure removes a task's record before its entry, so one of the two always tells.
                return self.replay.state.deletions > 0 and not await is_still_claimed(self._store, record)
        raise NotImplementedError(question)

    async def _close(self, number: int) -> Closed:
        """Stops a turn by closing its journal. Telling its holder only makes that quicker."""
        thread = next(each for each in self.replay.state.threads().values() if each.turn and each.turn.number == number)
        assert thread.turn
        journal = Journal(self._store, self._key, number, unanswered(thread.messages))
        # If the stream of journals is full, it cannot be swept until its oldest turn has ended. So a turn that is long
        # overdue, and that no worker will go on with, is ended even if its journal takes no more.
        is_long_overdue = time.time() > thread.turn.deadline + clock_margin(thread.turn.deadline - thread.turn.opened)
        with anyio.move_on_after(self._store.bus.settings.lease if is_long_overdue else None):
            await journal.close()
        if holder := journal.holder:
            await self._store.bus.publish(self._names.holder(holder.worker, "drop"), f"{self._key}.{number}".encode())
        return Closed(journal.steps, journal.unended_calls(), journal.has_lost_steps)
