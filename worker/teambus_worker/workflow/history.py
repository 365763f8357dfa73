"""A workflow's history, sorted by what each item is for. `schema/step_results.py` describes the items."""

import itertools
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

import msgspec

from teambus_protocol.schema import step_results
from teambus_protocol.schema.messages import ToolMessage

StepKey = tuple[str, int]
"""A step's name, and the number of the attempt."""


@dataclass
class Item:
    position: int
    """In the whole history, which only grows. So it is the same in every run."""
    message: ToolMessage
    is_optional: bool = False
    """It came after a failure that a retry has undone, so the function need not come to it again."""

    @property
    def value(self) -> Any:
        return msgspec.json.decode(self.message.content)


def key_of(name: str, call_id: str) -> StepKey:
    return name, step_results.attempt_in(call_id)


class History:
    def __init__(self) -> None:
        self.length = 0
        self.size = 0
        """In characters."""
        self.results: dict[StepKey, Item] = {}
        """Oldest first."""
        self.signals = defaultdict[str, deque[Item]](deque)
        """By name, those that the function has yet to receive."""
        self.signal_ids = defaultdict[str, set[str]](set)
        """By name, of all that have come."""
        self.timers_due: dict[str, Item] = {}
        self.notes: dict[str, Item] = {}
        self.retries = deque[Item]()
        """Those that the function has yet to come to."""
        self.cancel: Item | None = None

    def add(self, message: ToolMessage) -> Item:
        item = Item(self.length, message)
        self.length += 1
        self.size += len(message.content)
        is_forgotten = step_results.is_forgotten(message)
        match message.kind:
            case "result":
                key = key_of(message.name, message.call_id)
                earlier = self.results.pop(key, None)
                if not is_forgotten:
                    self.results[key] = item
                elif earlier:
                    self._make_optional_after(earlier)
            case "signal":
                self.signals[message.name].append(item)
                self.signal_ids[message.name].add(message.call_id)
            case "timer" if not is_forgotten:
                self.timers_due[message.call_id] = item
            case "timer":
                if earlier := self.timers_due.pop(message.call_id, None):
                    self._make_optional_after(earlier)
            case "note":
                self.notes[message.call_id] = item
            case "cancel":
                self.cancel = item
            case "retry":
                self.retries.append(item)
                self._undo_cancel()
        return item

    def has(self, message: ToolMessage) -> bool:
        """Whether this ending of a call has been added."""
        if message.kind == "result":
            stored = self.results.get(key_of(message.name, message.call_id))
            return stored is not None and stored.message == message
        return message.call_id in self.timers_due or message.call_id in self.signal_ids[message.name]

    def has_results_after(self, item: Item) -> bool:
        return any(later.position > item.position and not later.is_optional for later in self.results.values())

    def drop_timers_due_before(self, due: Item) -> None:
        """Once a timer has fired by this item, the older ones were too early for it, and so are for any other."""
        for earlier in list(itertools.takewhile(lambda each: each is not due, self.timers_due.values())):
            del self.timers_due[earlier.message.call_id]

    def _undo_cancel(self) -> None:
        if cancel := self.cancel:
            self.timers_due = {id: due for id, due in self.timers_due.items() if due.position < cancel.position}
            self._make_optional_after(cancel)
            self.cancel = None

    def _make_optional_after(self, undone: Item) -> None:
        for item in (*self.results.values(), *self.notes.values()):
            item.is_optional |= item.position > undone.position
