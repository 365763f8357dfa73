"""Python types as JSON schemas, and JSON values as Python types. pydantic handles its own, and msgspec the rest."""

import dataclasses
import typing
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import PurePath
from typing import Any

import msgspec

from teambus_protocol.schema.messages import Json
from teambus_worker.tools.portable import portable
from teambus_worker.tools.unwrap import unwrapped

NO_DEFAULT: Any = object()


class JsonType:
    """Raises `TypeError` for a type that JSON cannot hold."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._adapter: Any = None
        parts = list(_parts(annotation, set()))
        needs_pydantic = any(map(_is_pydantics, parts))
        problem: Exception | None = None
        # Each can describe what the other cannot: msgspec a struct that holds a model, pydantic a union of classes.
        ways = (self._by_pydantic, self._by_msgspec)
        for describe in ways if needs_pydantic else reversed(ways):
            try:
                schema = describe(parts)
                break
            except Exception as error:  # Neither library keeps to one class of error.
                problem = problem or error
        else:
            raise TypeError(str(problem).partition("\n")[0].partition(". ")[0].rstrip("."))
        if texts := [text for text in getattr(annotation, "__metadata__", ()) if isinstance(text, str)]:
            schema["description"] = " ".join(texts)
        self.schema = portable(schema)

    def convert(self, value: Any) -> Any:
        """`value` as this type. A `ValueError` says, for the model to read, what is wrong with it."""
        # With pydantic, its own mode says whether "7" may stand for 7.
        value = unwrapped(value, self.schema, scalars=self._adapter is None)
        if self._adapter is None:
            return msgspec.convert(value, self._annotation, strict=False, dec_hook=_decode_foreign)
        import pydantic

        try:
            return self._adapter.validate_json(msgspec.json.encode(value))
        except pydantic.ValidationError as error:
            problems = [(".".join(map(str, found["loc"])), found["msg"]) for found in error.errors()[:10]]
            raise ValueError(", ".join(f"{what} at {where}" if where else what for where, what in problems)) from None

    def default(self) -> Any:
        """What pydantic's `Field` gives for a value that is left out, or `NO_DEFAULT`."""
        found = self._adapter and self._adapter.get_default_value()
        return found.value if found else NO_DEFAULT

    def _by_pydantic(self, _parts: list[Any]) -> Json:
        if not find_spec("pydantic"):
            raise TypeError("This type needs pydantic")
        import pydantic

        adapter: Any = pydantic.TypeAdapter(self._annotation)
        schema: Json = adapter.json_schema()
        self._adapter = adapter
        return schema

    def _by_msgspec(self, parts: list[Any]) -> Json:
        if any(_is_pydantics(part) and not hasattr(part, "model_json_schema") for part in parts):
            raise TypeError("msgspec would ignore pydantic's constraints")
        definitions: Json = {}

        def foreign(cls: Any) -> Json:
            if issubclass(cls, PurePath):
                return {"type": "string"}
            if not hasattr(cls, "model_json_schema"):
                raise NotImplementedError
            schema: Json = cls.model_json_schema()
            definitions.update(schema.pop("$defs", {}))
            return schema

        schema = msgspec.json.schema(self._annotation, schema_hook=foreign)
        return schema | {"$defs": definitions | schema.get("$defs", {})}


def is_field(value: Any) -> bool:
    """Whether this is what pydantic's `Field(...)` returns."""
    return any(cls.__name__ == "FieldInfo" for cls in type(value).__mro__)


def _is_pydantics(part: Any) -> bool:
    module = (part if isinstance(part, type) else type(part)).__module__.partition(".")[0]
    is_own = any(hasattr(part, name) for name in ("__get_pydantic_core_schema__", "__pydantic_validator__"))
    return is_own or is_field(part) or module in ("pydantic", "pydantic_core", "annotated_types")


def _parts(annotation: Any, seen: set[int]) -> Iterator[Any]:
    """The annotation, and every type and constraint inside it, but for those inside pydantic's own."""
    if id(annotation) in seen:
        return
    seen.add(id(annotation))
    yield annotation
    inner = [*typing.get_args(annotation), getattr(annotation, "__value__", None)]
    if isinstance(annotation, type) and not _is_pydantics(annotation):
        if dataclasses.is_dataclass(annotation):
            inner += (field.default for field in dataclasses.fields(annotation) if is_field(field.default))
        try:
            inner += typing.get_type_hints(annotation, include_extras=True).values()
        except Exception:  # The library that describes it will say what is wrong.
            return
    for part in inner:
        if part is not None:
            yield from _parts(part, seen)


def _decode_foreign(cls: type, value: Any) -> Any:
    if hasattr(cls, "model_validate_json"):
        return cls.model_validate_json(msgspec.json.encode(value))
    if issubclass(cls, PurePath):
        return cls(value)
    raise NotImplementedError
