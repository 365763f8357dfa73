"""One session in a coordinator: load, decide, store, then send."""

import time
from collections import deque
from typing import Any

import anyio

from teambus.coordinator.admission import Admission
from teambus.coordinator.erase import erase_deleted, erase_raw_input
from teambus.coordinator.filing import file_after, file_before
from teambus.coordinator.publish import publish_event, trace
from teambus.coordinator.replay import Replay
from teambus.coordinator.team_code import TeamCode
from teambus.core.briefing import turn_for
from teambus.core.decide import Input, decide
from teambus.core.decision import (
    Close,
    Closed,
    Decision,
    IsServed,
    Parse,
    Question,
    Read,
    Recall,
    Reread,
    Rewrite,
    Seen,
    Unanswered,
    Validate,
)
from teambus.core.state import State
from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import Entry, SessionDeleted, TaskAccepted, TaskFinished, TaskHeld
from teambus_protocol.schema.codec import Damaged, TooNew
from teambus_protocol.schema.commands import Command, Delete, SessionRef, Submit, Ticket, WakeUp
from teambus_protocol.schema.events import EarlyEvents, Event
from teambus_protocol.schema.messages import unanswered
from teambus_protocol.schema.options import PRIORITIES
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.storage.content import pack, set_aside, text_of, unpack
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.index import Index, SessionRow
from teambus_protocol.storage.journal import Journal, clock_margin
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.telemetry.logs import log


class SessionWriter:
    """All of this is a cache. Any coordinator may take any input, and the log's compare-and-set keeps them in line."""

    def __init__(self, store: Store, code: TeamCode, history: HistoryReader, admission: Admission, key: str) -> None:
        self._store, self._names, self._code, self._history, self._key = store, store.names, code, history, key
        self._index, self._admission = Index(store), admission
        self.replay = Replay(SessionLog(store, key))
        self.lock = anyio.Lock(fast_acquire=True)
        self._sent: set[int | str | TaskHeld | SessionDeleted | None] = set()
        """The open turns, waits and the like that we know to have gone out. Another replica's, we send again."""
        self._unpublished: deque[tuple[State, int, Entry]] = deque()
        """Entries that we have stored, each with the state before it."""
        self._row: SessionRow | None = None
        self._row_place = self._deletions_erased = self._input_erased = 0
        self._early = EarlyEvents()

    async def take_commands(self, team: TeamSpec) -> int:
        """Takes what waits in the inbox, oldest first, and returns the sequence reached."""
        store, inboxes, reached = self._store, self._names.inboxes, self.replay.admitted
        while stored := await store.next(inboxes, self._names.inbox(self._key), reached):
            try:
                command: Command = await unpack(store, stored.data, Command)
                if isinstance(command.action, Submit):  # A task whose parts are gone would block its session.
                    await text_of(store, command.action.request)
            except TooNew as error:  # Those behind it wait too, to keep their order.
                log().warning("leaving a command for a newer teambus", subject=stored.subject, cause=str(error))
                break
            except Damaged as error:
                await set_aside(store, inboxes, self._key, stored, error)
                await store.delete(inboxes, stored.seq)
            else:
                await self.take(team, command.action, command, stored.seq)
            reached = max(stored.seq, self.replay.admitted)
        return reached

    async def take(self, team: TeamSpec, cause: Input, command: Command | None = None, inbox_seq: int = 0) -> None:
        """Decides and stores. A command always leaves an entry, which its sender takes as the reply."""
        replay = self.replay
        answers: dict[Question[Any], Any] = {}
        while not command or inbox_seq > replay.admitted:
            session_id = command.session_id if command else replay.session_id
            room = PRIORITIES if isinstance(cause, Ticket) else self._admission.room_for(self._key)
            decision = Decision(team, self._code.kinds, session_id, replay.state, time.time(), answers, room)
            used_since_idle = isinstance(cause, Delete) and cause.idle_since not in (None, replay.seq)
            try:
                decide(decision, None if used_since_idle else cause)
            except Unanswered as asked:
                # Answers cost time, or close journals, so they are not sought for a stale state.
                if not await replay.catch_up():
                    answers[asked.question] = await self._answer(asked.question)
                continue
            if not decision.changes and (not command or used_since_idle):
                # With nothing to store there is no compare-and-set to tell us that our state is stale.
                if await replay.catch_up():
                    continue
                return
            entry = Entry(
                team=team.name,
                session_id=session_id,
                at=decision.now,
                writer=self._store.bus.instance,
                previous=replay.seq,
                admitted=inbox_seq,
                changes=tuple(decision.changes),
                snapshot=replay.snapshot_before(decision.changes),
                base=replay.base,
            )
            # Before it is stored, or every session that is deciding at this moment would be given the same room.
            self._admission.learn(self._key, replay.state, entry)
            self._admission.note(self._key, decision.state)
            await file_before(replay.log, replay.state, entry)
            try:
                seq = await replay.log.append(entry)
            except Conflict:
                await replay.catch_up()
                continue
            self._unpublished.append((replay.state, seq, entry))
            replay.take(seq, entry)
            return

    async def send(self, team: TeamSpec) -> None:
        """Does whatever the state calls for. After a crash, the input that comes again leads here again."""
        replay = self.replay
        if not self._unpublished and any(turn.number not in self._sent for turn in replay.state.turns().values()):
            await self.take(team, None)  # Another process opened it, and its agent may have left the team since.
        self._admission.note(self._key, replay.state)
        if replay.state.deletions > self._deletions_erased:
            await erase_deleted(replay.log, replay.state.deletions)
            self._deletions_erased = replay.state.deletions
        if team.policy.rewrites_input and replay.admitted > self._input_erased:
            await erase_raw_input(self._store, self._key, replay.admitted)
            self._input_erased = replay.admitted
        await self._send_work(team)
        while self._unpublished:
            before, seq, entry = self._unpublished.popleft()
            for event in self._early.rest_of(seq, entry):
                await publish_event(self._store.bus, self._key, event)
            trace(self._key, before, entry)
            if before.deletions == replay.state.deletions:
                await file_after(replay.log, before, entry)
            still_open = {wait.id for wait in replay.state.waits()}
            for wait in before.waits():
                if wait.id not in still_open and wait.has_marker:
                    await self._index.end_wait(wait.id)
        # A running session's row would be out of date again at once, so it is written only when it begins to run.
        row, known = replay.row(), self._row
        if row.team and row != known and not (known and known.status == row.status == "running"):
            self._row_place, self._row = await self._index.put_session(self._key, row, self._row_place), row

    async def publish_early(self, event: Event) -> None:
        """What this leaves out is published when its turn ends."""
        if any(turn.number == event.turn for turn in self.replay.state.turns().values()) and self._early.is_new(event):
            await publish_event(self._store.bus, self._key, event)

    async def _send_work(self, team: TeamSpec) -> None:
        replay, store, state = self.replay, self._store, self.replay.state
        turns = state.turns()
        for thread_id, opened in turns.items():
            if opened.number not in self._sent:
                turn = turn_for(
                    team, self._code.kinds, replay.session_id, state, thread_id, replay.seq, store.bus.instance
                )
                subject = self._names.turn(opened.queue, self._key, opened.number)
                await store.append(subject, await pack(store, turn, self._key))
        for wait in state.waits():
            if wait.id not in self._sent:
                if wait.has_marker:
                    await self._index.put_wait(wait.id, SessionRef(team.name, replay.session_id, replay.seq))
                if wait.until:
                    await store.append(self._names.wake_up(self._key), codec.encode(WakeUp(wait.until)))
        if state.held and state.held not in self._sent:
            await store.append(self._names.ticket(self._key, state.held.priority), codec.encode(Ticket(replay.seq)))
        endings = {f"until {each.ending.until}": each.ending for each in state.threads().values() if each.ending}
        for name, ending in endings.items():
            if name not in self._sent:
                await store.append(self._names.wake_up(self._key), codec.encode(WakeUp(ending.until)))
        deletion = None if state.task else state.deletion
        if deletion and deletion not in self._sent:
            command = Command(replay.session_id, Delete(after_clean_up=True))
            await store.append(self._names.inbox(self._key), codec.encode(command))
        self._sent = {*(turn.number for turn in turns.values()), *(wait.id for wait in state.waits())}
        self._sent |= {state.held, deletion, *endings}

    async def _answer(self, question: Question[Any]) -> Any:
        match question:
            case Validate():
                return await self._code.validate(question)
            case Rewrite():
                return await self._code.rewrite(question)
            case Parse():
                return await self._code.parse(question)
            case Recall(excerpts):
                return await self._history.read(self._key, excerpts)
            case Read(message):
                return await text_of(self._store, message)
            case IsServed(queue):
                return any(queue in worker.queues for worker in await presence.workers(self._store.bus))
            case Reread(task_id, record):
                entries = []
                async for seq, entry in self.replay.log.read(record):
                    entries.append((seq, entry))
                    if any(isinstance(c, TaskFinished) and c.result.task_id == task_id for c in entry.changes):
                        break
                return entries
            case Close(turns):
                return [await self._close(number) for number in turns]
            case Seen(task_id, record):
                async for _, entry in self.replay.log.read(record):
                    if any(isinstance(c, TaskAccepted) and c.task.task_id == task_id for c in entry.changes):
                        return True
                return False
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
