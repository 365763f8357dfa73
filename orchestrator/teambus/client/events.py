"""Making events from a log's news."""

import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any

from teambus.client.follow import CaughtUp, News, follow
from teambus.coordinator.replay import load
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.cursors import Cursor
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import Event, EventType, Progress, StoredEvent, TurnEvents
from teambus_protocol.schema.ids import session_key
from teambus_protocol.storage.journal import Journal
from teambus_protocol.storage.session_log import SessionLog

SECONDS_BETWEEN_ASKS = 0.5


async def log_events(store: Store, key: str, cursor: Cursor, *, live: bool) -> AsyncGenerator[Event, None]:
    """Yields the stored events of a session, or of all a team's sessions. With `live`, it goes on with new ones."""
    await check_cursor(store, cursor)
    is_one_session, start = not key.endswith(ALL), max(cursor.seq - 1, 0)
    if start and is_one_session and (task := (await load(store, key)).state.task):
        start = min(start, task.record)  # To learn of its open turns.
    maker = EventMaker(store, cursor, shows_text=live and is_one_session)
    if live:
        async with follow(store, key, start, detailed=True) as feed:
            async for news in feed:
                for event in await maker.events(news):
                    yield event
    else:
        async for stored in SessionLog(store, key, whole=True).read(start):
            for event in await maker.events(stored):
                yield event
        for event in await maker.events(CaughtUp()):
            yield event


async def check_cursor(store: Store, cursor: Cursor) -> None:
    """With a cursor from beyond the log's end, new events would be passed over in silence."""
    if cursor.seq and cursor.seq > (await store.info(store.names.sessions)).state["last_seq"]:
        raise InvalidInput(
            "The cursor is beyond all that is stored. It is from another bus or namespace, or from before the store "
            "was restored. Read the events again without it."
        )


def live_event(type: EventType, team: str, session_id: str, task_id: str | None, **fields: Any) -> Event:
    return Event(v=1, type=type, team=team, session_id=session_id, task_id=task_id, id="", at=time.time(), **fields)


@dataclass
class _Draft:
    """The text of a turn that is on show."""

    attempt: int
    number: int
    step: int
    length: int = 0
    next_ask: float = 0
    """When its worker may next be asked for what is missing."""


class EventMaker:
    """Turns a log's news into events: each once, as early as can be, and none that is stale."""

    def __init__(self, store: Store, cursor: Cursor, *, shows_text: bool = True) -> None:
        self._store, self._cursor, self._shows_text = store, cursor, shows_text
        self._resumed_at = cursor.seq
        self._may_be_on_show: set[int] = set()
        """The turns of whose text the reader may have a part from before it resumed."""
        self._is_guarded: dict[str, bool] = {}
        """By task. Of one whose start was not read, nothing is given before the log has it."""
        self._open: dict[tuple[str, int], TurnEvents] = {}
        """By session id and number."""
        self._attempts: dict[int, int] = {}
        self._drafts: dict[int, _Draft] = {}
        self._calls_shown = defaultdict[int, set[tuple[int, int, str]]](set)
        """By turn: the attempt, the step and the id of each call whose start was given."""

    async def events(self, news: News) -> list[Event]:
        match news:
            case (seq, entry):
                self._note(seq, entry)
                return self._cursor.rest_of(seq, entry)
            case StoredEvent(event) if (event.session_id, event.turn) in self._open:
                return self._cursor.early(news)
            case CaughtUp():
                stored = [each for turn in self._open.values() for each in await self._catch_up_with(turn)]
                return [event for each in stored for event in self._cursor.early(each)]
            case Progress():
                return await self._live(news)
        return []

    def _note(self, seq: int, entry: c.Entry) -> None:
        for change in entry.changes:
            match change:
                case c.TaskStarted(task_id):
                    self._is_guarded[task_id] = change.guarded
                case c.TaskFinished(result):
                    self._is_guarded.pop(result.task_id, None)
                case c.TurnOpened(task_id, turn=turn) if task_id in self._is_guarded:
                    where, guarded = (entry.team, entry.session_id, task_id), self._is_guarded[task_id]
                    events = TurnEvents(*where, turn.number, turn.agent_name, change.teams, guarded, entry.user_id)
                    self._open[entry.session_id, turn.number] = events
                    if seq <= self._resumed_at:
                        self._may_be_on_show.add(turn.number)
                case c.TurnEnded(number=number):
                    self._open.pop((entry.session_id, number), None)
                    self._attempts.pop(number, None)
                    self._drafts.pop(number, None)
                    self._calls_shown.pop(number, None)
                case c.SessionDeleted():
                    self._open = {key: turn for key, turn in self._open.items() if key[0] != entry.session_id}

    async def _catch_up_with(self, turn: TurnEvents) -> list[StoredEvent]:
        """Returns the events in an open turn's journal. It also asks for its text and its running calls."""
        await (journal := self._journal_of(turn)).read()
        await self._ask_to_repeat(turn, journal)
        takeovers = journal.unreleased - 1 if journal.holder else journal.unreleased
        recoveries = [turn.of_recovery(takeovers, journal.recovered_at)] if takeovers > 0 else []
        return [*recoveries, *turn.of_steps(journal.steps)]

    def _journal_of(self, turn: TurnEvents) -> Journal:
        return Journal(self._store, session_key(turn.team, turn.session_id), turn.number)

    async def _ask_to_repeat(self, turn: TurnEvents, journal: Journal) -> None:
        if self._shows_text and journal.holder:
            bus, name = self._store.bus, f"{journal.key}.{turn.number}"
            await bus.publish(bus.names.holder(journal.holder.worker, "text"), name.encode())

    async def _live(self, progress: Progress) -> list[Event]:
        """Drops what a fenced worker still sends."""
        turn = next((turn for turn in self._open.values() if turn.number == progress.turn), None)
        if turn is None or progress.attempt < self._attempts.get(turn.number, 0):
            return []
        self._attempts[turn.number] = progress.attempt
        if progress.type in ("text", "text_reset"):
            return await self._of_text(turn, progress)
        fields: dict[str, Any] = {"tool": call.name, "call_id": call.id} if (call := progress.call) else {}
        if progress.type == "tool_progress":
            fields["text"] = progress.text
        elif call:
            if (start := (progress.attempt, progress.step, call.id)) in self._calls_shown[turn.number]:
                return []  # It was repeated for another watcher.
            self._calls_shown[turn.number].add(start)
            fields["arguments"] = call.arguments
        return [_event_in(turn, progress, progress.type, **fields)]

    async def _of_text(self, turn: TurnEvents, progress: Progress) -> list[Event]:
        """What is on show is always the start of a draft, with no hole in it and nothing twice."""
        events = []
        shown = self._drafts.get(turn.number)
        if shown is None or (shown.attempt, shown.number) != (progress.attempt, progress.draft):
            if (shown.length and shown.step == progress.step) if shown else turn.number in self._may_be_on_show:
                events.append(_event_in(turn, progress, "text_reset"))
            shown = self._drafts[turn.number] = _Draft(progress.attempt, progress.draft, progress.step)
        if progress.offset > shown.length:
            if time.monotonic() >= shown.next_ask:
                shown.next_ask = time.monotonic() + SECONDS_BETWEEN_ASKS
                await (journal := self._journal_of(turn)).read()
                await self._ask_to_repeat(turn, journal)
        elif new_text := progress.text[shown.length - progress.offset :]:
            shown.length += len(new_text)
            events.append(_event_in(turn, progress, "text", text=new_text, final=progress.final))
        return events


def _event_in(turn: TurnEvents, progress: Progress, type: EventType, **fields: Any) -> Event:
    fields |= {"agent_name": progress.agent_name, "turn": turn.number, "path": [*turn.teams], "user_id": turn.user_id}
    return live_event(type, turn.team, turn.session_id, progress.task_id, **fields)
