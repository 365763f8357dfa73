"""Functions as tools: their options, their schemas and their arguments."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

import msgspec

from teambus_protocol.errors import InvalidInput, ToolError
from teambus_protocol.ids import tool_name
from teambus_protocol.limits import check_seconds
from teambus_protocol.messages import Json, ToolSpec
from teambus_worker.schemas import convert, schema_of

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS = "__teambus_tool__"


@dataclass(frozen=True)
class ToolContext:
    """Annotate a tool's parameter with this to be handed one. The model never sees that parameter."""

    idempotency_key: str
    """The same whenever this call is run again after a crash, and different for every other call."""
    task_id: str
    session_id: str
    context: Json = field(default_factory=dict)
    """The session's stored JSON. Changes are merged into it by top-level key when the tool returns."""
    session_key: str = ""
    """Tells this session from all others, even one with its id in another team, or one since deleted."""


@dataclass(frozen=True)
class Transfer:
    """Return this from a tool to move the conversation to the member of that name."""

    agent_name: str


@dataclass(frozen=True)
class ToolOptions:
    idempotent: bool = False
    approval: bool = False
    timeout: float = 300


@dataclass(frozen=True)
class Tool:
    """What the loop needs in order to offer a tool and to run it."""

    spec: ToolSpec
    bind: Callable[[Json, ToolContext], Callable[[], Any]]
    """Checks a model's arguments, raising `ToolError`, and gives the call ready to be made. Has no effects."""
    options: ToolOptions = ToolOptions()


@overload
def tool(fn: F, /) -> F: ...
@overload
def tool(*, idempotent: bool = False, approval: bool = False, timeout: float = 300) -> Callable[[F], F]: ...
def tool(
    fn: Callable[..., Any] | None = None, /, *, idempotent: bool = False, approval: bool = False, timeout: float = 300
) -> Any:
    """Sets a tool's options. The function stays an ordinary function.

    Args:
        idempotent: It is safe to run again, with the same `idempotency_key`, after a crash.
        approval: A person must approve each call.
        timeout: Seconds after which the model is told that the call timed out.
    """
    check_seconds("A tool's timeout", timeout)

    def mark(function: Callable[..., Any]) -> Callable[..., Any]:
        if not inspect.isfunction(function):  # Bound methods and builtins take no attributes.
            function = _wrapped(function)
        setattr(function, _OPTIONS, ToolOptions(idempotent, approval, timeout))
        return function

    return mark if fn is None else mark(fn)


def is_marked(fn: object) -> bool:
    return hasattr(fn, _OPTIONS)


def function_tool(fn: Callable[..., Any]) -> Tool:
    """Builds a tool from a function's signature, type hints and docstring."""
    import docstring_parser

    original = _unwrapped(fn)
    name = getattr(original, "__name__", type(original).__name__)
    doc = docstring_parser.parse(inspect.getdoc(original) or "")
    try:
        signature = inspect.signature(fn)
        hints = _hints(original)
        named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        if isinstance(fn, functools.partial):
            named = [p for p in named if p.name not in fn.keywords]
        hidden = [p.name for p in named if hints.get(p.name) in (ToolContext, ToolContext | None)]
        shown = {p.name: p for p in named if p.name not in hidden}
        types = {key: hints.get(key, Any) for key in shown}
        properties = {key: schema_of(annotation) for key, annotation in types.items()}
    except (NameError, TypeError, ValueError) as error:
        raise InvalidInput(
            f"Cannot make a schema for the tool {name!r}: {error}. Annotate its parameters with JSON types, "
            "enums, dataclasses, or msgspec or pydantic models that are defined at the top of a module."
        ) from None
    for documented in doc.params:
        if documented.arg_name in properties and documented.description:
            properties[documented.arg_name]["description"] = documented.description
    required = [key for key, p in shown.items() if p.default is p.empty]
    parameters: Json = {"type": "object", "properties": properties, "required": required}
    if definitions := {k: v for schema in properties.values() for k, v in schema.pop("$defs", {}).items()}:
        parameters["$defs"] = definitions

    def bind(arguments: Json, context: ToolContext) -> Callable[[], Any]:
        # Small models write null for "leave this out".
        given = {k: v for k, v in arguments.items() if v is not None or k in required or _nullable(types.get(k))}
        problems = [f"{key!r} is missing" for key in required if key not in given]
        values: Json = dict.fromkeys(hidden, context)
        for key, value in given.items():
            if key not in shown:
                problems.append(f"there is no {key!r}")
                continue
            try:
                values[key] = str(value) if types[key] is str and type(value) is int else convert(value, types[key])
            except msgspec.ValidationError as error:
                problems.append(f"{key!r}: {error}")
        if problems:
            raise ToolError(f"Wrong arguments: {'; '.join(problems)}. {name} takes: {', '.join(shown) or 'nothing'}.")
        positional = [values.pop(p.name, p.default) for p in named if p.kind is p.POSITIONAL_ONLY]
        return functools.partial(fn, *positional, **values)

    description = "\n\n".join(filter(None, [doc.short_description, doc.long_description]))
    options = getattr(fn, _OPTIONS, None) or getattr(original, _OPTIONS, ToolOptions())
    return Tool(ToolSpec(tool_name(name), description, parameters), bind, options)


def _unwrapped(fn: Callable[..., Any]) -> Callable[..., Any]:
    return _unwrapped(fn.func) if isinstance(fn, functools.partial) else fn


def _wrapped(fn: Callable[..., Any]) -> Callable[..., Any]:
    return functools.update_wrapper(functools.partial(fn), fn)


def _hints(fn: Callable[..., Any]) -> Json:
    annotated = fn if inspect.isroutine(fn) else fn.__init__ if inspect.isclass(fn) else type(fn).__call__
    # A function that was copied from a script has lost the globals that only its annotations name.
    module = getattr(sys.modules.get(getattr(annotated, "__module__", "")), "__dict__", {})
    return typing.get_type_hints(annotated, localns={"ToolContext": ToolContext, **module}, include_extras=True)


def _nullable(annotation: Any) -> bool:
    return type(None) in typing.get_args(annotation)
