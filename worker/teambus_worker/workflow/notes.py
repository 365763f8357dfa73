"""What a workflow's function reads beside results. It is noted in the history, so every run reads the same."""

import copy
from collections.abc import Callable
from typing import Any

import msgspec

from teambus_protocol.schema import step_results
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.results import TaskWarning
from teambus_protocol.schema.steps import ContextChange, WorkflowStep, context_after
from teambus_worker.tools.context import changes_to
from teambus_worker.workflow.history import History, Item


class Notes:
    def __init__(self, history: History) -> None:
        self._history = history
        self.moment = "start"
        """Names the item that the function was last given. All that it does until it next waits has one moment."""
        self.unstored: dict[str, WorkflowStep] = {}
        """By key. Nothing may be done for the function until these are stored."""

    def find(self, key: str) -> Item | None:
        if step := self.unstored.get(key):
            return Item(self._history.length, step.message)
        return self._history.notes.get(key)

    def add(
        self, key: str, value: Any = None, *, context: ContextChange | None = None, warning: TaskWarning | None = None
    ) -> None:
        """Takes a note, unless an earlier run has."""
        if not self.find(key):
            self.unstored[key] = WorkflowStep(step_results.note(key, value), context, warning=warning)


class SessionContext:
    """`ctx.context`: one dict, which is brought up to date when it is read, and whose changes are stored."""

    def __init__(self, notes: Notes, read_stored: Callable[[], Json]) -> None:
        self._notes = notes
        self._read_stored = read_stored
        self._context: Json = {}
        self._before: Json | None = None
        """That dict as it was read, or as it was when its changes were last taken."""
        self._read_at: str | None = None
        self._last_copy: tuple[str, Json] | None = None
        """The key and the value of the latest note that holds the whole context. Others only name it."""

    def read(self) -> Json:
        if self._read_at != self._notes.moment and not self._has_changed():
            self._read_at = self._notes.moment
            self._before = self._noted_context()
            for key in self._context.keys() - self._before.keys():
                del self._context[key]
            for key, value in self._before.items():
                if key not in self._context or not _is_same(self._context[key], value):
                    self._context[key] = copy.deepcopy(value)
        return self._context

    def note_changes(self) -> None:
        """Raises `InvalidInput` if the function has put in a value that JSON cannot hold."""
        if self._before is not None and self._has_changed():
            change = changes_to(self._before, self._context)
            self._notes.add(f"context changed at {self._notes.moment}", context=change)
            self._before = copy.deepcopy(self._context)

    def _has_changed(self) -> bool:
        return self._before is not None and not _is_same(self._before, self._context)

    def _noted_context(self) -> Json:
        key = f"context at {self._notes.moment}"
        if not self._notes.find(key):
            current = context_after(list(self._notes.unstored.values()), self._read_stored())
            is_unchanged = self._last_copy is not None and _is_same(self._last_copy[1], current)
            self._notes.add(key, self._last_copy[0] if self._last_copy and is_unchanged else current)
        while (note := self._notes.find(key)) and isinstance(value := note.value, str):
            key = value
        self._last_copy = key, value
        return dict(value)


def _is_same(one: Any, other: Any) -> bool:
    """Python takes 1 and True for equal, and JSON does not."""
    try:
        return bool(one == other) and _sorted_json(one) == _sorted_json(other)
    except (TypeError, ValueError, RecursionError):
        return False


def _sorted_json(value: Any) -> bytes:
    return msgspec.json.encode(value, order="sorted")
