"""What a call changed in its copy of the session's context."""

import contextlib
import copy
from typing import Any

import msgspec

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_json
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.steps import ContextChange


class Tracked(dict[str, Any]):
    """A copy of the context that can tell a list or a dict that was changed in place from one that was assigned.

    Calls of one reply run at once, each on a copy. Changes in place are merged, so that they all survive.
    """

    def __init__(self, original: Json) -> None:
        super().__init__({k: Tracked(v) if isinstance(v, dict) else copy.deepcopy(v) for k, v in original.items()})
        self._found = {key: (value, original[key]) for key, value in self.items()}
        """By key: the object that the call found or started there, and what that held at the time."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self and value in ([], {}):
            self._start(key, value)
        super().__setitem__(key, value)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else self._start(key, default)

    def setdefault(self, key: str, default: Any = None, /) -> Any:
        return super().setdefault(key, self.get(key, default))

    def _start(self, key: str, value: Any) -> Any:
        if isinstance(value, list | dict):
            self._found[key] = value, copy.deepcopy(value)
        return value

    def before(self) -> Json:
        """What each value was before it was changed in place. One that was assigned has no past, and so has None."""
        before = {key: held for key, (found, held) in self._found.items() if key not in self}
        for key, value in self.items():
            found, held = self._found.get(key, (None, None))
            if isinstance(value, list | dict):
                before[key] = None if value is not found else value.before() if isinstance(value, Tracked) else held
            elif key in self._found:
                before[key] = held
        return before


def storable_changes(before: Json, context: Json) -> tuple[ContextChange | None, str]:
    """Returns the changes without those that cannot be stored, and why they cannot."""
    try:
        return changes_to(before, context), ""
    except InvalidInput as error:
        problem = str(error)
    for key in list(context) if isinstance(context, dict) else ():
        try:
            check_json("context", {key: context[key]})
        except InvalidInput:
            del context[key]
            context.update({key: before[key]} if key in before else {})
    with contextlib.suppress(InvalidInput):  # It may be too large as a whole.
        return changes_to(before, context), problem
    return None, problem


def changes_to(before: Json, context: Json) -> ContextChange | None:
    if not before and not context:
        return None
    after = check_json("context", context)
    encode = msgspec.json.encode  # Python takes 1 and True for equal.
    changed = {key: value for key, value in after.items() if key not in before or encode(before[key]) != encode(value)}
    removed = tuple(key for key in before if key not in after)
    pasts = context.before() if isinstance(context, Tracked) else {}
    containers = [key for key in changed if all(isinstance(side.get(key), list | dict) for side in (pasts, after))]
    edited = {key: pasts[key] for key in containers}
    return ContextChange(changed, removed, edited) if changed or removed else None
