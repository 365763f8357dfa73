"""`approval=fn`: a function of a call's arguments that says whether a person must approve it."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio

from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.messages import Json
from teambus_worker.tools.invoke import invoke
from teambus_worker.tools.layers import layers, signature

RULE_SECONDS = 10


@dataclass(frozen=True, eq=False)
class Rule:
    fn: Callable[..., Any]
    names: tuple[str, ...]
    """The tool's parameters that it takes."""
    takes_all: bool

    @classmethod
    def of(cls, fn: Callable[..., Any], tool: Callable[..., Any]) -> "Rule":
        try:
            taken, offered = signature(fn).parameters.values(), signature(tool).parameters
        except (TypeError, ValueError):
            raise InvalidInput(
                "approval= needs a function whose parameters have names, and so must the tool."
            ) from None
        named = [p for p in taken if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        names = tuple(p.name for p in named if p.name in offered or p.default is p.empty)
        is_open = any(p.kind is p.VAR_KEYWORD for p in offered.values())
        wrong = [p.name for p in taken if p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL)]
        if wrong := wrong + [name for name in names if name not in offered and not is_open]:
            raise InvalidInput(
                f"The approval function takes {wrong[0]!r}, which is not a parameter of the tool that can be given by "
                f"name. It may take any of: {', '.join(offered) or 'nothing'}."
            )
        return cls(fn, names, any(p.kind is p.VAR_KEYWORD for p in taken))

    async def lets_pass(self, call: Callable[[], Any]) -> bool:
        """Only if it could be asked, and said False in time. `call` is the tool's, ready to be made."""
        values = values_in(call)
        if values is None or not values.keys() >= set(self.names):
            return False
        given = values if self.takes_all else {name: values[name] for name in self.names}
        try:
            with anyio.move_on_after(RULE_SECONDS):
                return await invoke(functools.partial(self.fn, **given), users_own=True) is False
        except ToolError:
            pass
        return False


def values_in(call: Callable[[], Any]) -> Json | None:
    """What each parameter will be, with defaults and with what partials have bound by name."""
    if not isinstance(call, functools.partial):
        return None
    try:
        bound = signature(call.func).bind(*call.args, **call.keywords)
    except TypeError:
        return None
    bound.apply_defaults()
    values: Json = {}
    for layer in reversed(layers(call.func)):
        values |= layer.keywords if isinstance(layer, functools.partial) else {}
    for name, value in bound.arguments.items():
        is_rest = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        values |= value if is_rest else {name: value}
    return values
