"""Live progress as events, without what is stale."""

import time
from typing import Any

from teambus_protocol.schema.changes import Entry, TurnEnded
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.turns import Progress


def live_event(type: str, team: str, session_id: str, task_id: str | None, **fields: Any) -> Event:
    return Event(v=1, type=type, team=team, session_id=session_id, task_id=task_id, id="", at=time.time(), **fields)


class LiveFilter:
    """Drops what a fenced worker still sends, and retractions of text that was never shown."""

    def __init__(self, team: str, session_id: str) -> None:
        self._team, self._session_id = team, session_id
        self._attempts: dict[int, int] = {}
        self._shown: dict[int, int] = {}
        """For each turn, the step whose text is on show."""
        self._ended: dict[int, None] = {}

    def note(self, entry: Entry) -> None:
        for change in entry.changes:
            if isinstance(change, TurnEnded):
                self._attempts.pop(change.number, None)
                self._shown.pop(change.number, None)
                self._ended[change.number] = None
                if len(self._ended) > 1000:
                    del self._ended[next(iter(self._ended))]

    def event(self, progress: Progress) -> Event | None:
        turn = progress.turn
        if turn in self._ended or progress.attempt < self._attempts.get(turn, 0):
            return None
        self._attempts[turn] = progress.attempt
        fields: dict[str, Any] = {"agent_name": progress.agent_name, "turn": turn}
        if progress.call:
            fields |= {"tool": progress.call.name, "call_id": progress.call.id, "arguments": progress.call.arguments}
        elif progress.type == "text":
            self._shown[turn] = progress.step
            fields |= {"text": progress.text, "final": progress.final}
        elif self._shown.pop(turn, None) != progress.step:
            return None
        return live_event(progress.type, self._team, self._session_id, progress.task_id, **fields)
