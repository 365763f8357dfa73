"""Signatures built at random from the usual annotations."""

import dataclasses
import datetime
import decimal
import enum
import inspect
import uuid
from typing import Annotated, Literal, NamedTuple

import jsonschema
import msgspec
import pydantic
import pytest
from hypothesis import given, settings, strategies as st

from teambus import ToolContext, ToolError
from teambus_worker.tools.function import function_tool
from tests.worker.tools.using import refusals_of


class Case(NamedTuple):
    annotation: object
    sent: object
    received: object
    wrong: object
    """Fits neither the schema nor any forgiven wrapping."""


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Plain:
    count: int


class Model(pydantic.BaseModel):
    day: datetime.date


ID = uuid.UUID(int=7)
leaves = st.one_of(
    st.integers(-(2**53), 2**53).map(lambda n: Case(int, n, n, "many")),
    st.floats(-1e9, 1e9).map(lambda n: Case(float, n, n, "much")),
    st.text(st.characters(codec="utf-8"), max_size=8).map(lambda text: Case(str, text, text, {"a": 1, "b": 2})),
    st.booleans().map(lambda flag: Case(bool, flag, flag, "maybe")),
    st.dates().map(lambda day: Case(datetime.date, day.isoformat(), day, 1.5)),
    st.integers(0, 30).map(lambda n: Case(Annotated[int, pydantic.Field(le=30)], n, n, 31)),
    st.sampled_from(
        [
            Case(Literal["a", "b"], "b", "b", "c"),
            Case(Colour, "red", Colour.RED, "blue"),
            Case(uuid.UUID, str(ID), ID, 1.5),
            Case(decimal.Decimal, "1.10", decimal.Decimal("1.10"), {"a": 1, "b": 2}),
            Case(Plain, {"count": 1}, Plain(1), {"count": "many"}),
            Case(Model, {"day": "2026-03-01"}, Model(day=datetime.date(2026, 3, 1)), {}),
            Case(Model | Plain, {"count": 1}, Plain(1), {"neither": 1}),
        ]
    ),
)


def nested(inner):
    return st.one_of(
        inner.map(lambda c: Case(list[c.annotation], [c.sent], [c.received], [c.sent, c.wrong])),
        inner.map(lambda c: Case(dict[str, c.annotation], {"k": c.sent}, {"k": c.received}, {"k": c.wrong})),
        inner.map(lambda c: Case(c.annotation | None, c.sent, c.received, c.wrong)),
        inner.map(lambda c: Case(c.annotation | None, None, None, c.wrong)),
        st.tuples(inner, inner).map(
            lambda pair: Case(
                tuple[pair[0].annotation, pair[1].annotation],
                [pair[0].sent, pair[1].sent],
                (pair[0].received, pair[1].received),
                [pair[0].sent, pair[1].wrong],
            )
        ),
    )


KINDS = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
NAMES = "self", "title", "schema", "type", "model_config", "_private", "properties"
parameters = st.lists(
    st.tuples(st.sampled_from(KINDS), st.sampled_from(NAMES), st.recursive(leaves, nested, max_leaves=4)),
    min_size=1,
    max_size=3,
    unique_by=lambda parameter: parameter[1],
).map(lambda found: sorted(found, key=lambda parameter: parameter[0]))


@settings(max_examples=150)
@given(parameters)
def test_what_fits_the_schema_arrives_with_its_type_and_what_does_not_is_refused_by_name(parameters):
    signature = inspect.Signature(
        [inspect.Parameter(name, kind, annotation=c.annotation) for kind, name, c in parameters]
    )

    def function(*args, **kwargs):
        return dict(signature.bind(*args, **kwargs).arguments)

    function.__signature__ = signature
    made, context = function_tool(function), ToolContext("", "", "")
    schema = jsonschema.Draft202012Validator(msgspec.json.decode(msgspec.json.encode(made.spec.parameters)))
    sent = {name: case.sent for _, name, case in parameters}

    assert list(refusals_of(made.spec.parameters)) == []
    assert schema.is_valid(sent)
    assert repr(made.bind(sent, context)()) == repr({name: case.received for _, name, case in parameters})
    for _, name, case in parameters:
        assert not schema.is_valid(sent | {name: case.wrong})
        with pytest.raises(ToolError, match=rf"(?s)^Wrong arguments: '{name}': \w.* function takes: "):
            made.bind(sent | {name: case.wrong}, context)
