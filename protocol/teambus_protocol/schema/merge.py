"""Merging two edits of one JSON value, as when two calls each append to a list."""

from difflib import SequenceMatcher
from typing import Any

import msgspec

_GONE: Any = object()


def merged(base: Any, earlier: Any, later: Any) -> Any:
    """`base` with both edits. Where they cannot both hold, the later one does."""
    if _same(later, base):
        return earlier
    if _same(earlier, base):
        return later
    if all(isinstance(value, dict) for value in (earlier, later)) and (base is _GONE or isinstance(base, dict)):
        known = {} if base is _GONE else base
        values = {key: merged(*(side.get(key, _GONE) for side in (known, earlier, later))) for key in earlier | later}
        return {key: value for key, value in values.items() if value is not _GONE}
    if all(isinstance(value, list) for value in (earlier, later)) and (base is _GONE or isinstance(base, list)):
        return _merged_lists([] if base is _GONE else base, earlier, later)
    return later


def _merged_lists(base: list[Any], earlier: list[Any], later: list[Any]) -> list[Any]:
    if sorted(map(_key, earlier)) == sorted(map(_key, later)) == sorted(map(_key, base)):  # Both only reordered it.
        return later
    (kept_earlier, added_earlier), (kept_later, added_later) = _edits(base, earlier), _edits(base, later)
    items = []
    for at in range(len(base) + 1):
        items += [*added_earlier.get(at, ()), *added_later.get(at, ())]
        if at in kept_earlier and at in kept_later:
            items.append(merged(base[at], kept_earlier[at], kept_later[at]))
    return items


def _edits(base: list[Any], edited: list[Any]) -> tuple[dict[int, Any], dict[int, list[Any]]]:
    """By position in `base`: what became of each item that is still there, and what was put before it."""
    kept: dict[int, Any] = {}
    added: dict[int, list[Any]] = {}
    matcher = SequenceMatcher(None, [*map(_key, base)], [*map(_key, edited)], autojunk=False)
    for _, start, end, new_start, new_end in matcher.get_opcodes():
        new = edited[new_start:new_end]
        kept |= zip(range(start, end), new, strict=False)
        added.setdefault(end, []).extend(new[end - start :])
    return kept, added


def _same(first: Any, second: Any) -> bool:
    return first is second or (_GONE not in (first, second) and _key(first) == _key(second))


def _key(value: Any) -> bytes:
    """Python takes 1 and True for equal."""
    return msgspec.json.encode(value, order="sorted")
