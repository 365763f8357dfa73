"""What a workflow's function reads beside results. It is noted in the history, so every run reads the same."""

import copy
from collections.abc import Callable
from typing import Any

import msgspec

from teambus_protocol.schema import step_results
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.results import TaskWarning
from teambus_protocol.schema.steps import WorkflowStep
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

    def add(self, key: str, value: Any = None, *, warning: TaskWarning | None = None) -> None:
        """Takes a note, unless an earlier run has."""
        if not self.find(key):
            self.unstored[key] = WorkflowStep(step_results.note(key, value), warning=warning)


class SessionContext:
    """`ctx.context` outside a step: a copy, as it was when the function first came to where it is.

    It must not be changed. A change has no name, so after a deploy nothing could tell whether it had been made already.
    """

    def __init__(self, notes: Notes, read_stored: Callable[[], Json]) -> None:
        self._notes = notes
        self._read_stored = read_stored
        self._read_at: str | None = None
        self._given: Json = {}
        self._noted: tuple[str, Json] | None = None
        """The key and the value of the note that the copy is of. A later note only names that, if nothing is new."""

    def read(self) -> Json:
        if self._read_at != self._notes.moment and not self.was_changed():
            self._read_at = self._notes.moment
            self._noted = self._find_or_note(f"context at {self._read_at}")
            self._given = copy.deepcopy(self._noted[1])
        return self._given

    def was_changed(self) -> bool:
        return self._noted is not None and not _is_same(self._noted[1], self._given)

    def _find_or_note(self, key: str) -> tuple[str, Json]:
        if not self._notes.find(key):
            stored = self._read_stored()
            self._notes.add(key, self._noted[0] if self._noted and _is_same(self._noted[1], stored) else stored)
        note = self._notes.find(key)
        assert note
        value = note.value
        return self._find_or_note(value) if isinstance(value, str) else (key, value)


def _is_same(one: Any, other: Any) -> bool:
    """Python takes 1 and True for equal, and JSON does not."""
    try:
        return bool(one == other) and _sorted_json(one) == _sorted_json(other)
    except (TypeError, ValueError, RecursionError):
        return False


def _sorted_json(value: Any) -> bytes:
    return msgspec.json.encode(value, order="sorted")
