"""A step's arguments as events and the page show them. The step itself gets them as they were given."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.text import cut, encodable

LONGEST_TEXT = 300
MOST_ITEMS = 10
DEEPEST = 2


def arguments_to_show(arguments: Mapping[str, Any]) -> Json:
    """Returns a short copy. An object shows only as its type, since a client or a setting may hold a secret."""
    return {name: _shown(value, DEEPEST) for name, value in arguments.items()}


def _shown(value: Any, depth: int) -> Any:
    kind = type(value)
    if (
        value is None
        or kind is bool
        or (kind is int and abs(value) < 2**63)
        or (kind is float and math.isfinite(value))
    ):
        return value
    if kind is str:
        return encodable(cut(value, LONGEST_TEXT))
    if kind in (list, tuple) and depth:
        items = [_shown(item, depth - 1) for item in value[:MOST_ITEMS]]
        return [*items, _more(value)] if len(value) > MOST_ITEMS else items
    if kind is dict and depth:
        first = itertools.islice(value.items(), MOST_ITEMS)
        fields = {str(_shown(key, 0)): _shown(item, depth - 1) for key, item in first}
        return fields | {"…": _more(value)} if len(value) > MOST_ITEMS else fields
    return f"<{kind.__name__}>"


def _more(collection: Any) -> str:
    return f"<{len(collection) - MOST_ITEMS:,} more>"
