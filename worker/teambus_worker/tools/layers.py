"""Seeing through what people wrap round a function: partials, methods, decorators and callable objects."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from teambus_worker.tools.deferred import signature_of

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def layers(fn: Any) -> list[Any]:
    """`fn`, what it wraps, and so on down to the code that was written."""
    found = [fn]
    while (inner := _inside(found[-1])) is not None and not any(inner is outer for outer in found):
        found.append(inner)
    return found


def signature(fn: Callable[..., Any]) -> inspect.Signature:
    """What a caller of `fn` may pass. Unlike `inspect.signature`, this leaves out all that a partial has bound."""
    if isinstance(fn, functools.partial):
        positional = len(fn.args)
        left = [p for p in _without_first(signature(fn.func), positional) if p.name not in fn.keywords]
        return inspect.Signature(left)
    if inspect.ismethod(fn):
        return inspect.Signature(_without_first(signature(fn.__func__), 1))
    if not _has_own(fn, "__signature__") and (inner := _decorated(fn)) is not None:
        return signature(inner)
    return signature_of(fn)


def relatives(fn: Any) -> Iterator[Any]:
    """Every callable that `fn` may stand for: those that it wraps or holds, and the methods that it overrides."""
    waiting, seen = [fn], dict[int, Any]()
    while waiting:
        if id(found := waiting.pop()) in seen:
            continue
        seen[id(found)] = found
        yield found
        held = [_inside(found), *overridden(found), *_held_by(found)]
        waiting += (each for each in held if callable(each) or isinstance(each, classmethod))


def overridden(fn: Any) -> list[Any]:
    """The definitions of a method, or of an object's `__call__`, in its class and in that class's bases."""
    if inspect.ismethod(fn):
        owner = fn.__self__ if inspect.isclass(fn.__self__) else type(fn.__self__)
        names = {
            name
            for cls in owner.__mro__
            for name, value in vars(cls).items()
            if (value.__func__ if isinstance(value, classmethod) else value) is fn.__func__
        }
        return [vars(cls)[name] for cls in owner.__mro__ for name in names if name in vars(cls)]
    if inspect.isroutine(fn) or inspect.isclass(fn):
        return []
    return [vars(cls)["__call__"] for cls in type(fn).__mro__ if "__call__" in vars(cls)]


def _inside(fn: Any) -> Any:
    if isinstance(fn, functools.partial | functools.partialmethod):
        return fn.func
    if inspect.ismethod(fn) or isinstance(fn, staticmethod | classmethod):
        return fn.__func__
    if (inner := _decorated(fn)) is not None:
        return inner
    if not (inspect.isroutine(fn) or inspect.isclass(fn)) and inspect.isfunction(call := type(fn).__call__):
        return call
    return None


def _decorated(fn: Any) -> Any:
    """What a decorator's wrapper calls. Without `functools.wraps`, that is the one function that it holds."""
    if not inspect.isclass(fn) and callable(inner := getattr(fn, "__wrapped__", None)):
        return inner
    if inspect.isfunction(fn):
        kinds = [p.kind for p in signature_of(fn).parameters.values()]
        held = [value for value in _captured(fn) if inspect.isfunction(value) or inspect.ismethod(value)]
        if kinds == list(_VARIADIC) and len(held) == 1 and held[0] is not fn:
            return held[0]
    return None


def _held_by(fn: Any) -> list[Any]:
    if isinstance(fn, functools.partial):
        return [*fn.args, *fn.keywords.values()]
    if inspect.isfunction(fn):
        # A lambda exists to pass a call on. A `def` that names another function is ordinary code.
        named = [fn.__globals__.get(name) for name in fn.__code__.co_names] if fn.__name__ == "<lambda>" else []
        held = [*_captured(fn), *named, *(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()]
        names = fn.__code__.co_names if fn.__name__ == "<lambda>" else ()
        return [*held, *(inspect.getattr_static(value, name, None) for value in held for name in names)]
    if inspect.ismethod(fn) or inspect.isclass(fn):
        return []
    return list(getattr(fn, "__dict__", {}).values())


def _captured(fn: Any) -> Iterator[Any]:
    for cell in fn.__closure__ or ():
        with contextlib.suppress(ValueError):  # Its variable is not assigned yet.
            yield cell.cell_contents


def _has_own(fn: Any, attribute: str) -> bool:
    return attribute in getattr(fn, "__dict__", ())


def _without_first(found: inspect.Signature, count: int) -> list[inspect.Parameter]:
    parameters = list(found.parameters.values())
    filled = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:count]
    return parameters[len(filled) :]
