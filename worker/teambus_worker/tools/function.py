"""The one path from a callable to a tool."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.ids import tool_name
from teambus_protocol.schema.limits import check_plain
from teambus_protocol.schema.messages import Json, ToolSpec
from teambus_worker.tools.annotations import is_context, resolved
from teambus_worker.tools.base import Tool, ToolContext
from teambus_worker.tools.deferred import signature_of
from teambus_worker.tools.docstrings import described
from teambus_worker.tools.layers import layers, signature
from teambus_worker.tools.options import options_of
from teambus_worker.tools.types import NO_DEFAULT, JsonType, is_field
from teambus_worker.tools.unwrap import opened, takes_null

_LONGEST_DEFAULT_BYTES = 200


def function_tool(fn: Callable[..., Any]) -> Tool:
    """Builds a tool from a callable's signature, type hints and docstring."""
    name = _name_of(fn)
    parameters = _Parameters(fn, name)
    description, about = described(_docstring_of(fn), parameters.declared)
    return Tool(ToolSpec(tool_name(name), description, parameters.schema(about)), parameters.bind, options_of(fn))


class _Parameters:
    """Which of a callable's parameters the model gives, and how its arguments become a call."""

    def __init__(self, fn: Callable[..., Any], name: str) -> None:
        self._fn, self._name = fn, name
        try:
            self._all = list(signature(fn).parameters.values())
        except (TypeError, ValueError):
            raise InvalidInput(f"The tool {name!r} has no signature. Call it from a function of your own.") from None
        self.declared = _declared_names(fn) | {parameter.name for parameter in self._all}
        self._types: dict[str, JsonType] = {}
        self._required: list[str] = []
        self._defaults: Json = {}
        self._contexts: list[str] = []
        self._others: JsonType | None = None
        for parameter in self._all:
            try:
                self._add(parameter)
            except (NameError, AttributeError, SyntaxError, TypeError) as error:
                # With a default, it is the code's own: a connection or a logger, which the model need not know of.
                if parameter.default is parameter.empty or is_field(parameter.default):
                    raise self._unusable(parameter, error) from None

    def _add(self, parameter: inspect.Parameter) -> None:
        annotation, name, default = resolved(parameter.annotation, self._fn), parameter.name, parameter.default
        if is_context(annotation):
            self._contexts.append(name)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            if annotation is not Any:
                self._types[name] = JsonType(list[annotation])  # type: ignore[valid-type]
        elif parameter.kind is not parameter.VAR_KEYWORD:
            self._types[name] = JsonType(Annotated[annotation, default] if is_field(default) else annotation)
            if default is not parameter.empty and not is_field(default):
                self._defaults[name] = default
            elif self._types[name].default() is NO_DEFAULT:
                self._required.append(name)
        elif getattr(typing.get_origin(annotation), "_name", "") == "Unpack":
            [keys] = typing.get_args(annotation)
            self._types |= {key: JsonType(hint) for key, hint in typing.get_type_hints(keys).items()}
            self._required += (key for key in keys.__annotations__ if key in keys.__required_keys__)
        else:
            self._others = JsonType(annotation)

    def _unusable(self, parameter: inspect.Parameter, error: Exception) -> InvalidInput:
        remedy = (
            "Define or import that type at the top of the module, outside TYPE_CHECKING."
            if isinstance(error, NameError)
            else "Annotate it with a JSON type, an enum, a dataclass, or a msgspec or pydantic model."
        )
        return InvalidInput(
            f"Cannot make a schema for the parameter {parameter.name!r} of the tool {self._name!r}: {error}. {remedy} "
            "If the model should not give it, give it a default, or bind it with functools.partial."
        )

    def schema(self, about: dict[str, str]) -> Json:
        properties: Json = {}
        definitions: Json = {}
        for name, kind in self._types.items():
            properties[name] = dict(kind.schema)
            definitions |= properties[name].pop("$defs", {})
            if about.get(name):
                properties[name]["description"] = about[name]
            if name in self._defaults and (self._defaults[name] is not None or takes_null(kind.schema)):
                properties[name] |= _shown_default(self._defaults[name])
        schema: Json = {"type": "object", "properties": properties, "required": self._required}
        if self._others:
            others = dict(self._others.schema)
            definitions |= others.pop("$defs", {})
            if description := about.get(self._all[-1].name):
                others["description"] = description
            schema["additionalProperties"] = others or True
        self._schema = schema | {"$defs": definitions} if definitions else schema
        return self._schema

    def bind(self, arguments: Json, context: ToolContext) -> Callable[[], Any]:
        values: Json = dict.fromkeys(self._contexts, context)
        problems = []
        arguments = opened(arguments, self._schema, self._name)
        for key, value in arguments.items():
            # `**kwargs` must not let a model replace what a partial has bound, or what is hidden from it.
            kind = self._types.get(key) or (None if key in self.declared else self._others)
            if kind is None:
                problems.append(f"there is no {key!r}")
            elif value is not None or key in self._required or takes_null(kind.schema):  # Or it means "left out".
                try:
                    values[key] = kind.convert(value)
                except ValueError as error:
                    problems.append(f"{key!r}: {error}")
        problems[:0] = (f"{key!r} is missing" for key in self._required if key not in arguments)
        if problems:
            takes = ", ".join(self._types) or "nothing"
            raise ToolError(f"Wrong arguments: {'; '.join(problems)}. {self._name} takes: {takes}.")
        for key, kind in self._types.items():
            if key not in values and key not in self._defaults and (default := kind.default()) is not NO_DEFAULT:
                values[key] = default
        return functools.partial(self._fn, *self._positional(values), **values)

    def _positional(self, values: Json) -> list[Any]:
        """Takes from `values` those that cannot be passed by name."""
        more = next((values.pop(p.name, ()) for p in self._all if p.kind is p.VAR_POSITIONAL), ())
        kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)[: 1 + bool(more)]
        return [*(values.pop(p.name, p.default) for p in self._all if p.kind in kinds), *more]


def _name_of(fn: Callable[..., Any]) -> str:
    for layer in _described_layers(fn):
        if name := getattr(layer, "__name__", None):
            return str(name)
        if not hasattr(layer, "__wrapped__") and not isinstance(layer, functools.partial):
            return type(layer).__name__
    return type(fn).__name__


def _docstring_of(fn: Callable[..., Any]) -> str:
    for layer in _described_layers(fn):
        if isinstance(layer, functools.partial):
            found = [inspect.cleandoc(vars(layer).get("__doc__") or "")]
        else:
            found = [inspect.getdoc(layer) or ""]
            if not inspect.isroutine(layer) and not hasattr(layer, "__wrapped__"):
                method = layer.__init__ if inspect.isclass(layer) else type(layer).__call__
                found.append(inspect.cleandoc(method.__doc__ or "") if inspect.isfunction(method) else "")
        if any(found):
            return "\n\n".join(filter(None, found))
    return ""


def _described_layers(fn: Callable[..., Any]) -> list[Any]:
    """Without the wrappers that forgot `functools.wraps`, whose names say nothing of the tool."""
    found = layers(fn)
    named = [layer for layer in found[:-1] if not inspect.isfunction(layer) or hasattr(layer, "__wrapped__")]
    return [*named, found[-1]]


def _declared_names(fn: Callable[..., Any]) -> set[str]:
    names: set[str] = set()
    for layer in layers(fn):
        if isinstance(layer, functools.partial):
            names |= layer.keywords.keys()
        elif inspect.isfunction(layer):
            names |= signature_of(layer, follow_wrapped=False).parameters.keys()
    return names


def _shown_default(value: Any) -> Json:
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        check_plain("default", plain := msgspec.to_builtins(value))
        if len(encoded := msgspec.json.encode(plain)) <= _LONGEST_DEFAULT_BYTES:
            return {"default": msgspec.json.decode(encoded)}
    return {}
