"""What a measure gives, and how its numbers are written."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Row(Struct, frozen=True):
    measure: str
    figure: str
    target: str = ""
    met: bool | None = None


class Series(Struct, frozen=True):
    """One quantity, with each system's value in each round."""

    title: str
    better: str
    samples: dict[str, list[float]]


class Findings(Struct, frozen=True):
    rows: list[Row]
    raw: Any
    series: list[Series] = []
    heading: str = "Beside other frameworks"
    """Of the table that its series make."""


def number(value: float) -> str:
    """Three digits, or all of a whole number's."""
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def spread(samples: Iterable[float], unit: str = "") -> str:
    """The median, then the least and the greatest."""
    ordered = sorted(samples)
    median = f"{number(statistics.median(ordered))} {unit}".strip()
    return f"{median} ({number(ordered[0])} to {number(ordered[-1])})" if len(ordered) > 1 else median


def ratio_row(
    measure: str, ours: float, theirs: float, detail: str, bound: str = "at most", limit: float | None = None
) -> Row:
    """`bound` is "at most" or "at least". Without a `limit` there is no target."""
    ratio = ours / theirs
    figure = f"{ratio:.2f} times: {detail}"
    if limit is None:
        return Row(measure, figure)
    met = {"at most": ratio <= limit, "at least": ratio >= limit}[bound]
    return Row(measure, figure, f"{bound} {limit:.1f} times", met)


def in_turn(contenders: Sequence[T], rounds: int) -> Iterator[T]:
    """Each round starts one further on, so that drift in the machine's speed favours nobody."""
    for first in range(rounds):
        for offset in range(len(contenders)):
            yield contenders[(first + offset) % len(contenders)]
