"""Copying a job to a child process, with the functions and classes of a script or a notebook that it uses."""

import dataclasses
import functools
import io
import marshal
import pickle
import re
import sys
import typing
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, BinaryIO

import cloudpickle
import msgspec

from teambus.local.jobs import Job
from teambus.local.uncopyable import culprit
from teambus_protocol.schema.errors import InvalidInput
from teambus_worker.tools.deferred import annotations_of

_CACHED: Any = type(functools.cache(len))
_STRUCT_OPTIONS = ("frozen", "eq", "order", "tag", "tag_field", "array_like", "omit_defaults", "forbid_unknown_fields")


def dump_job(job: object) -> bytes:
    try:
        return _dumps(job)
    except Exception as error:
        part, way = culprit(job, _can_pickle)
        cause = f"it uses {way} ({error})" if way else error
        raise InvalidInput(
            f"{part} cannot be copied to its process: {cause}. Create that object inside the function, "
            "or move the function to a module of its own, or pass processes=False to the team."
        ) from None


def load_job(file: BinaryIO) -> Job:
    """For a child, whose own `__main__` then gives way to a stand-in for its parent's."""
    unpickler, main = pickle.Unpickler(file), ModuleType("__main__")
    sys.modules["__main__"] = main
    job: Job = unpickler.load()
    while names := unpickler.load():
        vars(main).update(names)
    return job


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the names that the child's `__main__` must have.

    They are those that only an annotation in quotes mentions, and those of the script's own functions and classes,
    which `multiprocessing` looks up there.
    """

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.mentioned: set[str] = set()
        self.defined: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | _CACHED) and value.__module__ == "__main__":
            if getattr(sys.modules["__main__"], name := value.__qualname__, ...) is value:
                self.defined.add(name)
            for annotation in annotations_of(value).values():
                self.mentioned.update(re.findall(r"[^\W\d]\w*", str(annotation)))
        if isinstance(value, type) and issubclass(value, msgspec.Struct) and _is_local(value):
            return _reduce_struct(value)
        if isinstance(value, _CACHED) and _is_local(value):
            attributes = {name: held for name, held in vars(value).items() if name != "cache_parameters"}
            return _cached, (value.__wrapped__, value.cache_parameters()), attributes
        if isinstance(value, FunctionType) and {"registry", "dispatch"} <= vars(value).keys() and _is_local(value):
            return _dispatching, (dict(vars(value)["registry"]),)
        if isinstance(value, functools.cached_property):  # Before Python 3.12 it holds a lock.
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if value is dataclasses.MISSING:  # A copy of it would read as a field's default.
            return getattr, (dataclasses, "MISSING")
        if type(value) is getattr(typing, "TypeAliasType", None) and value.__module__ == "__main__":
            return _reduce_alias(value)
        if sys.version_info >= (3, 14) and isinstance(value, FunctionType) and _is_local(value):
            value = _with_annotations_read(value)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            reduced[2][0].pop("__msgspec_cache__", None)  # msgspec leaves this on each class that it has looked at.
        return reduced


def _dumps(value: object) -> bytes:
    file, main, sent = io.BytesIO(), vars(sys.modules["__main__"]), set[str]()
    pickler = _Pickler(file)
    pickler.dump(value)
    while names := {
        name: main[name]
        for name in (pickler.mentioned | pickler.defined) - sent
        if name in pickler.defined or (name in main and _is_annotation(main[name]))
    }:
        sent |= names.keys()
        pickler.dump(names)
    # Where processes are spawned and not forked, `multiprocessing` imports the script again from here.
    if Path(main.get("__file__") or "").is_file() and pickler.defined:
        pickler.dump({"__file__": main["__file__"]})
    pickler.dump(None)
    return file.getvalue()


def _is_annotation(value: object) -> bool:
    return isinstance(value, type | ModuleType) or type(value).__module__ in ("typing", "types", "typing_extensions")


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _dispatching(registry: dict[type, Any]) -> Any:
    function = functools.singledispatch(registry[object])
    for kind, implementation in registry.items():
        function.register(kind, implementation)
    return function


def _is_local(value: Any) -> bool:
    """Whether the child could not import it by name."""
    home = None if value.__module__ == "__main__" else sys.modules.get(value.__module__)
    path = getattr(value, "__qualname__", "").split(".")
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path, home) is not value


def _with_annotations_read(function: FunctionType) -> FunctionType:
    """Returns a copy whose annotations cloudpickle can read."""
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(twin, name, getattr(function, name))
    twin.__annotations__ = annotations_of(function)
    return twin


def _reduce_alias(alias: Any) -> Any:
    """What a `type` statement made. Its value may name the alias itself, so it follows as state."""
    parameters = [parameter.__name__ for parameter in alias.__type_params__]
    try:
        state = alias.__value__, alias.__type_params__
    except NameError:
        state = Any, ()
    meaning: list[Any] = []
    return _make_alias, (alias.__name__, parameters, meaning), (meaning, state), None, None, _set_alias


def _make_alias(name: str, parameters: list[str], meaning: list[Any]) -> Any:
    def value(*ours: Any) -> Any:
        given, theirs = meaning
        used = getattr(given, "__parameters__", ()) if theirs else ()
        return given[tuple(ours[theirs.index(each)] for each in used)] if used else given

    # Only that statement makes an alias whose value is worked out later.
    scope: dict[str, Any] = {"__name__": "__main__", "value": value}
    listed = ", ".join(parameters)
    exec(f"type {name}{f'[{listed}]' if listed else ''} = value({listed})", scope)
    return scope[name]


def _set_alias(_alias: Any, state: tuple[list[Any], tuple[Any, Any]]) -> None:
    meaning, parts = state
    meaning[:] = parts


def _reduce_struct(cls: type[msgspec.Struct]) -> Any:
    """cloudpickle makes a class empty and fills it in afterwards, but a struct's fields are fixed when it is made."""
    fields = [
        (field.name, field.type, field.encode_name, field.default, field.default_factory)
        for field in msgspec.structs.fields(cls)
    ]
    options = {name: getattr(cls.__struct_config__, name) for name in _STRUCT_OPTIONS}
    kinds = (FunctionType, property, classmethod, staticmethod)
    methods = {name: value for name, value in vars(cls).items() if isinstance(value, kinds)}
    keyword_only = len(cls.__match_args__) < len(fields)
    options |= {"bases": cls.__bases__, "namespace": methods, "kw_only": keyword_only}
    return _make_struct, (cls.__name__, fields, options)


def _make_struct(name: str, fields: list[tuple[Any, ...]], options: dict[str, Any]) -> type:
    made = [
        (field, annotation, msgspec.field(name=encoded, default=default, default_factory=factory))  # type: ignore[call-overload]
        for field, annotation, encoded, default, factory in fields
    ]
    return msgspec.defstruct(name, made, **options)


def _can_pickle(value: object) -> bool:
    try:
        _dumps(value)
    except Exception:
        return False
    return True
