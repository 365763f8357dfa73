"""Copying a job to a child process, with the functions and classes of a script or a notebook that it uses."""

import dataclasses
import io
import pickle
import re
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, BinaryIO

import cloudpickle
import msgspec

from teambus.local.app import JobInApp
from teambus.local.jobs import CoordinatorJob, Job, WorkerJob
from teambus_protocol.errors import InvalidInput

_STRUCT_OPTIONS = ("frozen", "eq", "order", "tag", "tag_field", "array_like", "omit_defaults", "forbid_unknown_fields")


def dump_job(job: Job | JobInApp) -> bytes:
    try:
        return _dumps(job)
    except Exception as error:
        culprit = next((name for name, part in _parts(job) if not _can_pickle(part)), "The team")
        raise InvalidInput(
            f"{culprit} cannot be copied to its process: {error}. Create that object inside the function, "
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
    """cloudpickle sends the globals that code uses, but not those that only an annotation in quotes names."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.mentioned: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            for annotation in getattr(value, "__annotations__", {}).values():
                self.mentioned.update(re.findall(r"[^\W\d]\w*", str(annotation)))
        if isinstance(value, type) and issubclass(value, msgspec.Struct) and _is_local(value):
            return _reduce_struct(value)
        if value is dataclasses.MISSING:  # A copy of it would read as a field's default.
            return getattr, (dataclasses, "MISSING")
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            reduced[2][0].pop("__msgspec_cache__", None)  # msgspec leaves this on each class that it has looked at.
        return reduced


def _dumps(value: object) -> bytes:
    file, main, sent = io.BytesIO(), vars(sys.modules["__main__"]), set[str]()
    pickler = _Pickler(file)
    pickler.dump(value)
    while names := {
        name: main[name] for name in pickler.mentioned - sent if name in main and _is_annotation(main[name])
    }:
        sent |= names.keys()
        pickler.dump(names)
    pickler.dump(None)
    return file.getvalue()


def _is_annotation(value: object) -> bool:
    return isinstance(value, type | ModuleType) or type(value).__module__ in ("typing", "types", "typing_extensions")


def _is_local(cls: type) -> bool:
    return cls.__module__ == "__main__" or "<locals>" in cls.__qualname__


def _reduce_struct(cls: type[msgspec.Struct]) -> Any:
    """cloudpickle makes a class empty and fills it in afterwards, but a struct's fields are fixed when it is made."""
    fields = [
        (field.name, field.type, field.encode_name, field.default, field.default_factory)
        for field in msgspec.structs.fields(cls)
    ]
    options = {name: getattr(cls.__struct_config__, name) for name in _STRUCT_OPTIONS}
    methods = {
        name: value
        for name, value in vars(cls).items()
        if isinstance(value, FunctionType | property | classmethod | staticmethod)
    }
    keyword_only = len(cls.__match_args__) < len(fields)
    return _make_struct, (
        cls.__name__,
        fields,
        {"bases": cls.__bases__, "namespace": methods, "kw_only": keyword_only, **options},
    )


def _make_struct(name: str, fields: list[tuple[Any, ...]], options: dict[str, Any]) -> type:
    made = [
        (field, annotation, msgspec.field(name=encoded, default=default, default_factory=factory))  # type: ignore[call-overload]
        for field, annotation, encoded, default, factory in fields
    ]
    return msgspec.defstruct(name, made, **options)


def _parts(job: object) -> Iterator[tuple[str, Any]]:
    if isinstance(job, CoordinatorJob):
        yield "The team's policy or output_type", job.checks
    elif isinstance(job, WorkerJob):
        for tool in getattr(job.agent, "tools", ()):
            yield f"The tool {getattr(tool, '__name__', type(tool).__name__)!r} of {job.agent.name!r}", tool
        for attribute, what in (("fn", "function"), ("model", "model")):
            yield f"The {what} of {job.agent.name!r}", getattr(job.agent, attribute, None)


def _can_pickle(value: object) -> bool:
    try:
        _dumps(value)
    except Exception:
        return False
    return True
