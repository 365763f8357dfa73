"""Python types as JSON schemas, and JSON values as Python types: msgspec, dataclasses and pydantic alike."""

from pathlib import PurePath
from typing import Any

import msgspec

from teambus_protocol.messages import Json
from teambus_protocol.text import encodable


def schema_of(annotation: Any) -> Json:
    """The type's schema, written out in place: small models, and some servers, cannot follow `$ref`."""
    definitions: Json = {}

    def foreign(cls: Any) -> Json:
        if issubclass(cls, PurePath):
            return {"type": "string"}
        if not hasattr(cls, "model_json_schema"):
            raise NotImplementedError
        schema: Json = cls.model_json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema

    schema = msgspec.json.schema(annotation, schema_hook=foreign)
    definitions.update(schema.pop("$defs", {}))
    recursive: set[str] = set()

    def inline(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str):
            name = reference.rpartition("/")[2]
            if name in within:
                recursive.add(name)
                return node
            beside = {key: value for key, value in node.items() if key != "$ref"}
            return inline({**definitions[name], **beside}, (*within, name))
        # A "title" that is text labels the schema. One that is a dict is a property of that name.
        return {k: inline(v, within) for k, v in node.items() if not (k == "title" and isinstance(v, str))}

    inlined: Json = inline(schema, ())
    return {**inlined, "$defs": definitions} if recursive else inlined


def convert(value: Any, annotation: Any) -> Any:
    """`value` as that type, or `msgspec.ValidationError`. "7" may become a number; a declared string stays one."""
    return msgspec.convert(value, annotation, strict=False, dec_hook=_decode_foreign)


def as_text(value: Any) -> str:
    """Whatever a function returned, as a model should read it."""
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    try:
        return msgspec.json.encode(value, enc_hook=_encode_foreign).decode()
    except (TypeError, ValueError, RecursionError, OverflowError):
        return encodable(repr(value))


def _decode_foreign(cls: type, value: Any) -> Any:
    if hasattr(cls, "model_validate"):
        return cls.model_validate(value)
    if issubclass(cls, PurePath):
        return cls(value)
    raise NotImplementedError


def _encode_foreign(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
