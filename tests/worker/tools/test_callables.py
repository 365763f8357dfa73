"""Whatever people call a function, and however they document it."""

import functools
import logging
import sqlite3
from typing import TypedDict, Unpack

import pytest

from teambus import Agent, InvalidInput, ToolSet, tool
from tests.worker.tools import postponed
from tests.worker.tools.using import used

pytestmark = pytest.mark.usefixtures("bus")


def ship(depot: str, count: int) -> str:
    """Ship parcels.

    Args:
        depot: Never shown once it is bound.
        count: How many.
    """
    return f"{depot} {count + 1}"


def forgetful(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Counted:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


class Depot:
    @tool
    @staticmethod
    def ship(count: int):
        """Ship parcels.

        :param count: How many.
        """
        return f"north {count + 1}"


class OfClass:
    depot = "north"

    @tool(timeout=5)
    @classmethod
    def ship(cls, count: int):
        """Ship parcels.

        @param count: How many.
        """
        return f"{cls.depot} {count + 1}"


class Ship:
    """Ship parcels."""

    async def __call__(self, count: int):
        """
        Args:
            count (int): How many.
        """
        return f"north {count + 1}"


north = functools.partial(ship, "north")
CALLABLES = {
    "partial": north,
    "partial by name": functools.partial(ship, depot="north"),
    "marked partial": tool(timeout=5)(north),
    "marked partial by name": tool(timeout=5)(functools.partial(ship, depot="north")),
    "partial with update_wrapper": functools.update_wrapper(functools.partial(ship, "north"), ship),
    "partial of a decorator without wraps": functools.partial(forgetful(ship), "north"),
    "partial of a class decorator": functools.partial(Counted(ship), "north"),
    "partial of a cache": functools.partial(functools.cache(ship), "north"),
    "static": Depot().ship,
    "class": OfClass.ship,
    "object": Ship(),
    "marked object": tool(timeout=5)(Ship()),
}


@pytest.mark.parametrize("kind", CALLABLES)
async def test_any_callable_gives_the_same_tool(kind):
    spec, results = await used(CALLABLES[kind], {"count": "1"})
    assert (spec.name.lower(), spec.description, results) == ("ship", "Ship parcels.", ["north 2"])
    assert spec.parameters["properties"] == {"count": {"type": "integer", "description": "How many."}}


DOCSTRINGS = {
    "google": "Refund.\n\nArgs:\n    order: Its number,\n        as printed.\n\nNote: Never for gift cards.",
    "google, no gap": "Refund.\n\nArgs:\n    order: Its number,\n        as printed.\nNever for gift cards.",
    "google section": "Refund.\n\nArgs:\n    order (int): Its number,\n        as printed."
    "\n\nWarning:\n    Never for gift cards.",
    "google returns": "Refund.\n\nArgs:\n    order: Its number,\n        as printed."
    "\n\nReturns:\n    Never for gift cards.",
    "numpy": "Refund.\n\nParameters\n----------\norder : int\n    Its number,\n    as printed."
    "\n\nNotes\n-----\nNever for gift cards.",
    "sphinx": "Refund.\n\n:param order: Its number,\n    as printed.\n:type order: int\n\nNever for gift cards.",
    "epydoc": "Refund.\n\n@param order: Its number,\n    as printed.\n@note: Never for gift cards.",
}


@pytest.mark.parametrize("style", DOCSTRINGS)
async def test_no_part_of_a_docstring_is_lost(style):
    def refund(order: int): ...

    refund.__doc__ = DOCSTRINGS[style]
    spec, _ = await used(refund)
    assert spec.description.startswith("Refund.") and spec.description.endswith("Never for gift cards.")
    assert "number" not in spec.description and "printed" not in spec.description
    assert spec.parameters["properties"]["order"]["description"].split() == ["Its", "number,", "as", "printed."]


async def test_a_docstring_in_no_known_style_is_shown_whole():
    def refund(order: int):
        """Refund.

        - `order` -- its number
        """

    assert (await used(refund)).spec.description == "Refund.\n\n- `order` -- its number"


async def test_open_arguments_are_passed_on_and_checked():
    def search(text: str, **filters: int):
        return {text: filters}

    spec, results = await used(search, {"text": "lamp", "size": "3"}, {"text": "lamp", "size": "big"})
    assert spec.parameters["additionalProperties"] == {"type": "integer"}
    assert results[0] == '{"lamp":{"size":3}}' and "'size': Expected `int`" in results[1]


async def test_open_arguments_cannot_replace_what_is_bound():
    def pay(account: str, **details):
        return account

    results = (await used(functools.partial(pay, account="petty"), {"account": "main"}, {"memo": "x"})).results
    assert "there is no 'account'" in results[0] and results[1] == "petty"


async def test_any_number_of_values_and_typed_keywords():
    class Options(TypedDict, total=False):
        scale: int

    def total(start: int, *numbers: int, **options: Unpack[Options]):
        return (start + sum(numbers)) * options.get("scale", 1)

    assert (await used(total, {"start": 1, "numbers": [2, 3], "scale": 2}, {"start": 1})).results == ["12", "1"]


async def test_postponed_annotations_and_imports_for_type_checkers():
    spec, results = await used(postponed.total, {"prices": ["1.10", "2"]})
    assert (list(spec.parameters["properties"]), results) == (["prices"], ["Decimal('3.10') True None"])
    assert (await used(postponed.Shop().stock, {"item": {"name": "x"}})).results == ["Shop.Item(name='x')"]


async def test_a_parameter_that_json_cannot_hold_is_hidden_if_it_has_a_default():
    def note(text: str, logger: logging.Logger = logging.root):
        return logger.name

    assert (await used(note, {"text": "x"})).results == ["root"]


def query(sql: str, db: sqlite3.Connection): ...


@pytest.mark.parametrize(
    ("function", "said"),
    [(query, r"'db' of the tool 'query'.*functools\.partial"), (postponed.share, r"'part'.*Fraction.*TYPE_CHECKING")],
)
def test_what_cannot_be_a_tool_is_an_error_where_it_is_declared(function, said):
    with pytest.raises(InvalidInput, match=said):
        Agent("a", tools=[function])


@pytest.mark.parametrize(
    "mark", [tool, lambda method: tool(functools.cache(method)), lambda m: functools.cache(tool(m))]
)
async def test_a_toolsets_marked_methods_may_be_cached(mark):
    class Rates(ToolSet):
        @mark
        def rate(self, country: str):
            return country.upper()

        def helper(self): ...

    spec, results = await used(Rates(), {"country": "de"})
    assert (spec.name, results) == ("rate", ["DE"])


async def test_a_toolsets_class_methods_are_tools_when_marked():
    class Tools(OfClass, ToolSet): ...

    assert (await used(Tools(), {"count": 1})).results == ["north 2"]
