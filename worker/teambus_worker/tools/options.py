"""`@tool`, and reading a callable's options back. An approval, once declared, is never lost."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypedDict, TypeVar, Unpack, overload

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_flag, check_seconds
from teambus_worker.tools.base import ToolOptions
from teambus_worker.tools.layers import layers, overridden, relatives
from teambus_worker.tools.rules import Rule

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS = "__teambus_tool__"


class _Options(TypedDict, total=False):
    idempotent: bool
    approval: bool | Callable[..., Any]
    timeout: float
    approval_timeout: float | None


@overload
def tool(fn: F, /, **options: Unpack[_Options]) -> F: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[F], F]: ...
def tool(
    fn: Any = ..., /, *, idempotent: Any = ..., approval: Any = ..., timeout: Any = ..., approval_timeout: Any = ...
) -> Any:
    """Sets a tool's options. The function stays an ordinary function, and keeps those that it already has.

    Args:
        idempotent: It is safe to run again, with the same `idempotency_key`, after a crash. False by default.
        approval: A person must approve each call, also through whatever wraps or overrides the function. Or a
            function of any of the tool's parameters: unless it returns False, this call needs approval.
        timeout: Seconds after which the model is told that the call timed out. 300 by default.
        approval_timeout: Seconds after which a call that nobody has decided is denied. By default it waits.
    """
    options = {"idempotent": idempotent, "approval": approval, "timeout": timeout, "approval_timeout": approval_timeout}
    given = {name: value for name, value in options.items() if value is not ...}
    for name, value in given.items():
        if not (value is None and name == "approval_timeout") and not (callable(value) and name == "approval"):
            (check_seconds if name.endswith("timeout") else check_flag)(f"A tool's {name}", value)
    decorator = _Decorator(given)
    return decorator if fn is ... or fn is None else decorator(fn)


@dataclasses.dataclass(frozen=True)
class _Decorator:
    given: dict[str, Any]

    def __call__(self, fn: Any) -> Any:
        if isinstance(fn, staticmethod | classmethod):
            return type(fn)(self(fn.__func__))
        if not callable(fn) or (inspect.isclass(fn) and hasattr(fn, "tools") and hasattr(fn, "open")):
            raise InvalidInput(
                f"@tool cannot mark {fn!r}. It takes a function, and options by name: @tool(approval=True). "
                "In a toolset, mark each method."
            )
        before, given = options_of(fn), self.given
        if "approval" in given:
            rules = (Rule.of(given["approval"], fn),) if callable(given["approval"]) else ()
            given = given | {"approval": given["approval"] is not False, "rules": rules}
        options = dataclasses.replace(before, **given).gated_like(before)
        if options.approval_timeout and not options.approval:
            raise InvalidInput("approval_timeout is for a tool that needs approval. Add approval=True.")
        is_ours_to_mark = inspect.isfunction(fn) or (inspect.isclass(fn) and "__call__" in dir(fn))
        if not is_ours_to_mark:  # Methods and builtins take no attributes.
            fn = _wrapped(fn)
        elif _own_options(fn) and inspect.isfunction(fn):
            # Another agent may have this function too. Only an approval reaches back to it.
            if options.approval:
                setattr(fn, _OPTIONS, before.gated_like(options))
            fn = _wrapped(fn)
        setattr(fn, _OPTIONS, options)
        return fn


def options_of(fn: Any) -> ToolOptions:
    """A rule holds through what passes a call on as it is. Whatever else holds its function might change the call."""
    nearest = next(filter(None, map(_own_options, layers(fn))), ToolOptions())
    alike = {id(inner) for layer in layers(fn) for same in (layer, *overridden(layer)) for inner in layers(same)}
    marked = [(id(relative), options) for relative in relatives(fn) if (options := _own_options(relative))]
    return nearest.gated_like(*(own if key in alike else dataclasses.replace(own, rules=()) for key, own in marked))


def needs_approval(fn: Any) -> bool:
    return options_of(fn).approval


def is_marked(fn: Any) -> bool:
    return any(map(_own_options, layers(fn)))


def is_decorator(fn: Any) -> bool:
    """Whether this is `tool` itself, or `tool(...)` still waiting for its function."""
    return fn is tool or isinstance(fn, _Decorator)


def _own_options(fn: Any) -> ToolOptions | None:
    found = inspect.getattr_static(fn, _OPTIONS, None)
    return found if isinstance(found, ToolOptions) else None


def _wrapped(fn: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await fn(*args, **kwargs)

    wrapper = call_async if inspect.iscoroutinefunction(fn) else call
    # It takes its name and its docstring from `fn` only if `fn` has those of its own, as a partial does not.
    named = ("__module__", "__name__", "__qualname__", "__doc__") if hasattr(fn, "__name__") else ()
    wrapper.__name__ = ""
    return functools.update_wrapper(wrapper, fn, assigned=named, updated=())
