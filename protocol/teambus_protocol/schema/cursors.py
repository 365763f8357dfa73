"""Cursors: how far a reader has got in the stored events, so that it is given each of them once.

A step's event is given early, from its turn's journal, and has a place in the log only when that turn ends. So a cursor
is a place in the log, and then a mark for each open turn of which events have been given:

    1042.3_9f2c01ab7e-7.0.5.2

That is: the first 3 events of entry 1042; and of turn 7 in the session with that digest, no recovery, the steps 1 to 5,
and of those after them the ones in the bit mask 2.
"""

import functools
import re
from typing import NamedTuple

from msgspec.structs import replace

from teambus_protocol.schema.changes import Entry
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import Event, StoredEvent, stored_events_of
from teambus_protocol.schema.ids import digest

MOST_OPEN_TURNS = 64
"""This bounds a cursor's length. The steps of further turns are given when those end."""
_PLACE = re.compile(r"([0-9]{1,18})\.([0-9]{1,9})")
_MARK = re.compile(r"([0-9a-f]{10}-[0-9]{1,18})\.([0-9]{1,9})\.([0-9]{1,6})\.([0-9a-f]{1,100000})")


class _Given(NamedTuple):
    """Of one open turn."""

    recoveries: int = 0
    steps: int = 0
    """A bit for each, by its number."""

    def has(self, stored: StoredEvent) -> bool:
        if stored.event.type == "recovery":
            return (stored.event.count or 0) <= self.recoveries
        return stored.step > 0 and bool(self.steps >> (stored.step - 1) & 1)

    def with_one_more(self, stored: StoredEvent) -> "_Given":
        if stored.event.type == "recovery":
            return _Given(stored.event.count or 0, self.steps)
        return _Given(self.recoveries, self.steps | 1 << (stored.step - 1))

    def as_text(self) -> str:
        in_a_row = (~self.steps & (self.steps + 1)).bit_length() - 1
        return f"{self.recoveries}.{in_a_row}.{self.steps >> in_a_row:x}"


class Cursor:
    """Gives each event that its reader has not had, with the cursor that goes on from there."""

    def __init__(self, after: str | None = None) -> None:
        """Raises `InvalidInput` if `after` is no cursor."""
        self.seq = self._index = 0
        self._given: dict[str, _Given] = {}
        if after is not None:
            self._read(after)
        self._start = self.seq, self._index

    def skip_what_was_given(self) -> None:
        """For a reader that is about to read earlier entries again."""
        self._start = self.seq, self._index

    def early(self, stored: StoredEvent) -> list[Event]:
        """For an event from the journal of a turn that is still open. Returns it, or nothing."""
        if self._was_given(stored) or not self._mark(stored):
            return []
        return [replace(stored.event, cursor=self._as_text())]

    def rest_of(self, seq: int, entry: Entry) -> list[Event]:
        """Returns the entry's events that come after the cursor, and were not given early."""
        if seq < self._start[0]:
            return []
        had = self._start[1] if seq == self._start[0] else 0
        self._start, events = (0, 0), []
        for number, stored in enumerate(stored_events_of(seq, entry), 1):
            is_new = number > had and not self._was_given(stored)
            # A step that leads its entry gets the cursor that it would have had early, whichever way it is read.
            if self.seq == seq or (is_new and not self._mark(stored)):
                self.seq, self._index = seq, number
            if is_new:
                events.append(replace(stored.event, cursor=self._as_text()))
        return events

    def _mark(self, stored: StoredEvent) -> bool:
        """Notes that the event is given, if a mark can tell that. Earlier formats did not number their steps."""
        if not (stored.step or stored.event.type == "recovery"):
            return False
        if (key := _turn_key(stored.event)) not in self._given and len(self._given) >= MOST_OPEN_TURNS:
            return False
        self._given[key] = self._given.get(key, _Given()).with_one_more(stored)
        return True

    def _was_given(self, stored: StoredEvent) -> bool:
        """Also drops the marks of the turns that this event ends."""
        event = stored.event
        if not self._given:
            return False
        if event.type == "turn_finished":
            self._given.pop(_turn_key(event), None)
        elif event.type == "session_deleted":
            self._given = {
                key: each for key, each in self._given.items() if not key.startswith(_session_key(event.session_id))
            }
        elif stored.step or event.type == "recovery":
            return self._given.get(_turn_key(event), _Given()).has(stored)
        return False

    def _as_text(self) -> str:
        marks = (f"_{key}.{given.as_text()}" for key, given in self._given.items())
        return f"{self.seq}.{self._index}{''.join(marks)}"

    def _read(self, text: object) -> None:
        first, *others = text.split("_") if isinstance(text, str) else [""]
        place, marks = _PLACE.fullmatch(first), [*filter(None, map(_MARK.fullmatch, others[:MOST_OPEN_TURNS]))]
        if not place or len(marks) < len(others):
            raise InvalidInput(f"{text!r:.100} is no cursor. Pass the `cursor` of a stored event, or None.")
        self.seq, self._index = int(place[1]), int(place[2])
        for key, recoveries, in_a_row, rest in (mark.groups() for mark in marks):
            self._given[key] = _Given(int(recoveries), ((int(rest, 16) + 1) << int(in_a_row)) - 1)


def _turn_key(event: Event) -> str:
    return f"{_session_key(event.session_id)}-{event.turn}"


@functools.lru_cache(1024)
def _session_key(session_id: str) -> str:
    return digest(session_id, length=10)
