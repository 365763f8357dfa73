"""Digests of users' code, by which two scripts can tell that their agents or their subscriptions differ."""

from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from teambus_protocol.schema.ids import digest
from teambus_worker.agent.base import LocalAgent
from teambus_worker.tools.layers import layers
from teambus_worker.tools.options import options_of


def fingerprint(agent: LocalAgent) -> str:
    """It covers instructions, models and each function's own code and options, but not what those functions call."""
    model = getattr(agent, "model", None)
    models = model if isinstance(model, list | tuple) else [model]
    instructions = getattr(agent, "instructions", "")
    parts = [
        *([instructions] if isinstance(instructions, str) else _code_of(getattr(instructions, "__code__", None))),
        *(str(each and getattr(each, "id", each if isinstance(each, str) else type(each).__name__)) for each in models),
    ]
    parts += filter(None, [getattr(agent, "url", "")])
    for source in (*getattr(agent, "tools", ()), getattr(agent, "fn", None), *agent.hooks):
        if callable(source):
            parts.append(str(options := options_of(source)))
            for fn in (source, *(rule.fn for rule in options.rules)):
                parts += _code_of(getattr(layers(fn)[-1], "__code__", None))
        else:
            parts.append(type(source).__name__)
    return digest(*parts, length=12)


def fingerprint_of_functions(*functions: Any) -> str:
    """It covers the functions of their own module that they call, and the text and numbers that they use."""
    return digest(*(repr([*_with_what_it_uses(layers(fn)[-1], set())] if fn else None) for fn in functions), length=12)


def _with_what_it_uses(fn: Any, seen: set[Any]) -> Iterator[str]:
    if isinstance(fn, FunctionType) and fn not in seen:
        seen.add(fn)
        parts = [*_code_of(fn.__code__)]
        yield from parts
        enclosed = (cell.cell_contents for cell in fn.__closure__ or () if cell != CellType())
        for used in (*enclosed, *(fn.__globals__.get(name) for name in parts)):
            if isinstance(used, str | int):
                yield repr(used)
            elif getattr(used, "__module__", None) == fn.__module__:
                yield from _with_what_it_uses(used, seen)


def _code_of(code: Any) -> Iterator[str]:
    if isinstance(code, CodeType):
        yield from (code.co_code.hex(), *code.co_names)
        for constant in code.co_consts:
            # A set prints in a different order in each process.
            shown = sorted(map(repr, constant)) if isinstance(constant, frozenset) else [repr(constant)]
            yield from _code_of(constant) if isinstance(constant, CodeType) else shown
