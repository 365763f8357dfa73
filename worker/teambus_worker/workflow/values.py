"""Giving stored JSON the types that a workflow's annotations name."""

import collections.abc
import dataclasses
import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

from teambus_protocol.schema.errors import InvalidInput
from teambus_worker.tools.annotations import resolved
from teambus_worker.tools.deferred import signature_of
from teambus_worker.tools.layers import signature
from teambus_worker.tools.types import JsonType

_AWAITED = (collections.abc.Awaitable, collections.abc.Coroutine)
_DRAINED = (
    *(collections.abc.Iterable, collections.abc.Iterator, collections.abc.Generator),
    *(collections.abc.AsyncIterable, collections.abc.AsyncIterator, collections.abc.AsyncGenerator),
)
_JSON_TYPES = (str, int, float, bool, type(None))


def message_type_of(fn: Callable[..., Any]) -> Any:
    """Returns the type of a workflow's first parameter, or None if it takes text."""
    parameter = next(iter(signature(fn).parameters.values()))
    try:
        annotation = resolved(parameter.annotation, fn)
    except Exception as error:  # An annotation may be any expression.
        raise InvalidInput(
            f"Cannot read the type of the workflow's parameter {parameter.name!r}: {error}. "
            "Define or import that type at the top of its module."
        ) from None
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    options = typing.get_args(annotation) if is_union else (annotation,)
    return None if any(option in (str, Any, object) for option in options) else annotation


def return_type_of(fn: Callable[..., Any]) -> Any:
    """Returns the type of a step's value, which is `Any` if its function names none that can be read."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    if inspect.isclass(fn):
        return fn
    try:
        annotation = signature_of(fn).return_annotation
        if annotation is inspect.Signature.empty:
            return Any
        annotation = annotation if inspect.isclass(annotation) else resolved(annotation, fn)
    except Exception:  # A builtin has no signature, and an annotation may be any expression.
        return Any
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in _AWAITED and inner:
        return inner[-1]
    return types.GenericAlias(list, inner[0]) if origin in _DRAINED and inner else annotation


def typed(stored: Any, annotation: Any) -> Any:
    """Returns a stored value as that type. Raises `ValueError` if the type has a class that the value does not fit.

    Python does not hold a function to a plain annotation such as `dict` or `str`, and nor does this.
    """
    if annotation is Any or annotation in _JSON_TYPES or (json_type := _json_type(annotation)) is None:
        return stored
    try:
        value = json_type.convert(stored)
    except ValueError:
        if _names_a_class(annotation):
            raise
        return stored
    return stored if _is_json(value) else value


def what_is_lost(value: Any, stored: Any, annotation: Any) -> str:
    """Says why a model or a dataclass will not come back as it was returned, or returns "" if it will."""
    is_model = hasattr(value, "model_dump")
    if annotation is Any or not (is_model or dataclasses.is_dataclass(value)):
        return ""
    try:
        again = typed(stored, annotation)
    except ValueError:
        return ""  # The function is told, in every run.
    name = type(value).__name__
    if again is not stored and type(again).__name__ != name:
        return f"Its {name} comes back as a {type(again).__name__}, which is its function's return type."
    if again is not stored and is_model and again != value:
        return f"Its {name} comes back changed, as it does with a secret, private or excluded field."
    return ""


def _json_type(annotation: Any) -> JsonType | None:
    try:
        return _cached_json_type(annotation)
    except TypeError:  # It cannot be hashed.
        return _cached_json_type.__wrapped__(annotation)


@functools.lru_cache(256)
def _cached_json_type(annotation: Any) -> JsonType | None:
    try:
        return JsonType(annotation)
    except TypeError:
        return None


def _names_a_class(annotation: Any) -> bool:
    if inspect.isclass(annotation) and not typing.is_typeddict(annotation):
        return annotation.__module__ not in ("builtins", "typing", "collections.abc")
    return any(map(_names_a_class, typing.get_args(annotation)))


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    return all(map(_is_json, value)) if type(value) is list else type(value) in _JSON_TYPES
