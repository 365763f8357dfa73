"""What a follower of sessions reads, as events: each once, as early as can be, and none that is stale."""

import time
from typing import Any

from teambus.client.feed import CaughtUp, News
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.events import EarlyEvents, Event, JournalNews, Progress, TurnEvents
from teambus_protocol.schema.ids import session_key
from teambus_protocol.storage.journal import Journal


def live_event(type: str, team: str, session_id: str, task_id: str | None, **fields: Any) -> Event:
    return Event(v=1, type=type, team=team, session_id=session_id, task_id=task_id, id="", at=time.time(), **fields)


class Follower:
    """Live text belongs to one session, so a follower of many is given none."""

    def __init__(self, store: Store) -> None:
        self._store, self._early = store, EarlyEvents()
        self._guarded: set[str] = set()
        self._open: dict[tuple[str, int], TurnEvents] = {}
        """By session id and number."""
        self._attempts: dict[int, int] = {}
        self._shown: dict[int, int] = {}
        """For each turn, the step whose text is on show."""

    async def events(self, news: News) -> list[Event]:
        match news:
            case (seq, entry):
                self._note(entry)
                return self._early.rest_of(seq, entry)
            case JournalNews(event) if (event.session_id, event.turn) in self._open:
                return [event] * self._early.is_new(event)
            case CaughtUp():
                stored = [event for turn in self._open.values() for event in await self._in_journal(turn)]
                return [*filter(self._early.is_new, stored)]
            case Progress():
                return [*filter(None, [self._live(news)])]
        return []

    def _note(self, entry: c.Entry) -> None:
        for change in entry.changes:
            match change:
                case c.TaskStarted(task_id, guarded=True):
                    self._guarded.add(task_id)
                case c.TaskFinished(result):
                    self._guarded.discard(result.task_id)
                case c.TurnOpened(task_id, turn=turn):
                    where, guarded = (entry.team, entry.session_id, task_id), task_id in self._guarded
                    events = TurnEvents(*where, turn.number, turn.agent_name, change.teams, guarded)
                    self._open[entry.session_id, turn.number] = events
                case c.TurnEnded(number=number):
                    self._open.pop((entry.session_id, number), None)
                    self._attempts.pop(number, None)
                    self._shown.pop(number, None)
                case c.SessionDeleted():
                    self._open = {at: turn for at, turn in self._open.items() if turn.session_id != entry.session_id}

    async def _in_journal(self, turn: TurnEvents) -> list[Event]:
        await (journal := Journal(self._store, session_key(turn.team, turn.session_id), turn.number)).read()
        takeovers = journal.unreleased - bool(journal.holder)
        return [*[turn.of_recovery(takeovers, journal.recovered_at)] * (takeovers > 0), *turn.of_steps(journal.steps)]

    def _live(self, progress: Progress) -> Event | None:
        """Drops what a fenced worker still sends, and retractions of text that was never shown."""
        number = progress.turn
        turn = next((turn for turn in self._open.values() if turn.number == number), None)
        if turn is None or progress.attempt < self._attempts.get(number, 0):
            return None
        self._attempts[number] = progress.attempt
        fields: dict[str, Any] = {"agent_name": progress.agent_name, "turn": number, "path": [*turn.teams]}
        if call := progress.call:
            fields |= {"tool": call.name, "call_id": call.id}
        if progress.type == "tool_progress":
            fields["text"] = progress.text
        elif call:
            fields["arguments"] = call.arguments
        elif progress.type == "text":
            self._shown[number] = progress.step
            fields |= {"text": progress.text, "final": progress.final}
        elif self._shown.pop(number, None) != progress.step:
            return None
        return live_event(progress.type, turn.team, turn.session_id, progress.task_id, **fields)
