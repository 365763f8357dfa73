"""One session in a coordinator: load, decide, store, then send."""

import asyncio
import time
from typing import Any, assert_never

import msgspec

from teambus.coordinator.briefing import turn_for
from teambus.coordinator.checks import Checks
from teambus.coordinator.decide import Input, decide
from teambus.coordinator.decision import Close, Parse, Question, Screen, Seen, Unanswered
from teambus.coordinator.erase import erase_deleted
from teambus.coordinator.publish import publish_events, trace
from teambus.coordinator.replay import Replay
from teambus.coordinator.state import State
from teambus_protocol import codec
from teambus_protocol.changes import Entry, TaskAccepted
from teambus_protocol.commands import Command, Delete, SessionRef
from teambus_protocol.journal import Journal
from teambus_protocol.mirror import Mirror
from teambus_protocol.session_log import SessionLog
from teambus_protocol.store import Conflict, Store
from teambus_protocol.teams import TeamSpec
from teambus_protocol.turns import Step


class SessionWriter:
    """All of this is a cache. Any coordinator may take any input, and the log's compare-and-set keeps them in line."""

    def __init__(self, store: Store, checks: Checks, key: str) -> None:
        self._store, self._names, self._checks, self._key = store, store.names, checks, key
        self.replay = Replay(SessionLog(store, key))
        self.lock = asyncio.Lock()
        self.users = 0
        self._sent: set[int | str] = set()
        """The open turns and approvals that we know to have gone out. Another replica's, we send again."""
        self._untold: list[tuple[State, int, Entry, State]] = []
        """Entries that we stored and have yet to publish, each between the states before and after it."""
        self._deletions_erased = 0

    async def take_commands(self, team: TeamSpec, mirror: Mirror | None = None) -> int:
        """Takes what waits in the inbox, oldest first, and returns the sequence reached."""
        reached = self.replay.admitted
        inboxes, subject = self._names.inboxes, self._names.inbox(self._key)
        while stored := await (
            mirror.next(subject, reached) if mirror else self._store.next(inboxes, subject, reached)
        ):
            try:
                command: Command = await codec.unpack(self._store, stored.data, Command)
            except codec.Undecodable as error:
                if await self._store.get(inboxes, stored.seq):  # The mirror keeps it until its own delivery is done.
                    await codec.set_aside(self._store, inboxes, stored, error)
                    await self._store.delete(inboxes, stored.seq)
            else:
                await self.take(team, command.action, command, stored.seq)
            reached = max(stored.seq, self.replay.admitted)
        return reached

    async def take(self, team: TeamSpec, cause: Input, command: Command | None = None, inbox_seq: int = 0) -> None:
        """Decides and stores. A command always leaves an entry, which its sender takes as the reply."""
        replay = self.replay
        answers: dict[Question, Any] = {}
        while not command or inbox_seq > replay.admitted:
            session_id, now = command.session_id if command else replay.session_id, time.time()
            # A session that was used after it was found idle has been reprieved.
            reprieved = isinstance(cause, Delete) and cause.idle_since not in (None, replay.seq)
            try:
                decision = decide(team, session_id, replay.state, None if reprieved else cause, now, answers)
            except Unanswered as asked:
                # Answers cost time, or close journals, so they are not sought for a stale state.
                if not await replay.catch_up():
                    answers[asked.question] = await self._answer(asked.question)
                continue
            if not decision.changes and (not command or reprieved):
                # With nothing to store there is no compare-and-set to tell us that our state is stale.
                if await replay.catch_up():
                    continue
                return
            entry = Entry(
                team=team.name,
                session_id=session_id,
                at=now,
                writer=self._store.bus.instance,
                previous=replay.seq,
                admitted=inbox_seq,
                changes=tuple(decision.changes),
                snapshot=replay.snapshot_of(decision.state, inbox_seq),
                base=replay.base,
            )
            try:
                seq = await replay.log.append(entry)
            except Conflict:
                await replay.catch_up()
                continue
            self._untold.append((replay.state, seq, entry, decision.state))
            replay.take(seq, entry, decision.state)
            return

    async def send(self, team: TeamSpec) -> None:
        """Does whatever the state calls for. After a crash, the input that comes again leads here again."""
        replay, store, sent = self.replay, self._store, set[int | str]()
        for at, thread in replay.state.threads().items():
            if thread.turn:
                if thread.turn.number not in self._sent:
                    turn = turn_for(team, replay.session_id, replay.state, at, replay.seq, store.bus.instance)
                    subject = self._names.turn(thread.turn.queue, self._key, turn.number)
                    await store.append(subject, await codec.pack(store, turn, self._key))
                sent.add(thread.turn.number)
            for approval in thread.approvals:
                if approval.id not in self._sent:
                    pointer = codec.encode(SessionRef(team.name, replay.session_id, replay.seq))
                    await store.append(self._names.approval(approval.id), pointer)
                    await store.append(self._names.parked(approval.id), pointer)
                sent.add(approval.id)
        self._sent = sent
        # Only now, so that publishing does not hold up the next turn.
        untold, self._untold = self._untold, []
        for before, seq, entry, after in untold:
            publish_events(store.bus, self._key, seq, entry)
            trace(self._key, before, entry)
            for approval in before.approvals():
                if approval not in after.approvals():
                    await store.purge(self._names.registry, self._names.parked(approval.id))
        if replay.state.deletions > self._deletions_erased:
            await erase_deleted(replay.log, replay.state.deletions)
            self._deletions_erased = replay.state.deletions

    def weight(self) -> int:
        """Roughly how many bytes the cached state holds."""
        memory = self.replay.state.memory
        return sum(len(message.content) for message in memory.history) + len(msgspec.json.encode(memory.context))

    async def _answer(self, question: Question) -> Any:
        match question:
            case Screen():
                return await self._checks.screen(question)
            case Parse():
                return await self._checks.parse(question)
            case Close(turns):
                return [await self._close(number) for number in turns]
            case Seen(task_id, record):
                async for _, entry in self.replay.log.read(record):
                    if any(isinstance(c, TaskAccepted) and c.task.task_id == task_id for c in entry.changes):
                        return True
                return False
            case _:
                assert_never(question)

    async def _close(self, number: int) -> list[Step]:
        """The closed journal is what stops the turn. Telling its holder only makes that quicker."""
        journal = Journal(self._store, self._key, number)
        await journal.close()
        if holder := journal.holder:
            self._store.bus.publish(self._names.holder(holder.worker, "drop"), f"{self._key}.{number}".encode())
        return journal.steps
