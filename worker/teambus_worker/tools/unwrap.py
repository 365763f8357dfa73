"""A right value in the wrong wrapping, as models send them. It is put right only where it can have one meaning."""

import contextlib
import re
from typing import Any

from teambus_protocol.schema.messages import Json
from teambus_worker.models.arguments import repaired
from teambus_worker.models.lenient_json import decode, storable

_KINDS = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
    list: "array",
    dict: "object",
}
_ENVELOPES = frozenset({"arguments", "args", "kwargs", "parameters", "params", "properties", "input", "value"})
_NOTHING = ("", "null", "none")


def unwrapped(value: Any, schema: Json, *, scalars: bool, definitions: Json | None = None) -> Any:
    """`value`, changed only where its form does not fit. With `scalars`, "7" may stand for 7, and 7 for "7"."""
    definitions = schema.get("$defs", {}) if definitions is None else definitions
    forms = _forms(schema, definitions)

    def inner(item: Any, of: Any) -> Any:
        return unwrapped(item, of, scalars=scalars, definitions=definitions) if isinstance(of, dict) else item

    if not _fitting(value, forms):
        meanings = [meaning for meaning in _meanings(value, forms, scalars) if _fitting(meaning, forms)]
        # In order of how little they assume.
        value = meanings[0] if meanings else _in_a_list(value, forms)
    match _fitting(value, forms), value:
        case [form], list():
            places = form.get("prefixItems", [])
            return [inner(item, places[at] if at < len(places) else form.get("items")) for at, item in enumerate(value)]
        case [form], dict():
            properties, others = form.get("properties", {}), form.get("additionalProperties")
            return {key: inner(item, properties.get(key, others)) for key, item in opened(value, form).items()}
    return value


def opened(value: Json, schema: Json, name: str = "") -> Json:
    """An object taken out of an envelope such as `{"arguments": {...}}`, or put into its one field."""
    properties = schema.get("properties", {})
    if not properties or not value or not properties.keys().isdisjoint(value):
        return value
    contents = {key: item for key, item in value.items() if (key, item) not in (("type", "object"), ("name", name))}
    if len(contents) == 1:
        [(key, inside)] = contents.items()
        if key in _ENVELOPES or key == name:
            inside = _decoded(inside) if isinstance(inside, str) else inside
            if isinstance(inside, dict) and inside and inside.keys() <= properties.keys():
                return inside
    if len(properties) == 1 and not schema.get("additionalProperties"):
        [(key, only)] = properties.items()
        if value.keys() <= only.get("properties", {}).keys():
            return {key: value}
    return value


def takes_null(schema: Json) -> bool:
    """Whether it names null as a value, and does not merely allow anything."""
    forms = _forms(schema, schema.get("$defs", {}))
    return any(form.get("type") == "null" or None in form.get("enum", ()) for form in forms)


def _forms(schema: Json, definitions: Json) -> list[Json]:
    if "$ref" in schema:
        schema = definitions.get(schema["$ref"].rpartition("/")[2], {})
    branches = [branch for branch in schema.get("anyOf", ()) if "type" not in schema]
    return [form for branch in branches for form in _forms(branch, definitions)] or [schema]


def _fitting(value: Any, forms: list[Json]) -> list[Json]:
    kind = _KINDS.get(type(value))
    kinds = (None, kind, "number") if kind == "integer" else (None, kind)
    return [form for form in forms if form.get("type") in kinds and value in form.get("enum", [value])]


def _meanings(value: Any, forms: list[Json], scalars: bool) -> list[Any]:
    choices = [choice for form in forms for choice in form.get("enum", ())]
    spelled = [choice for choice in choices if not isinstance(value, list | dict) and _plain(choice) == _plain(value)]
    match value:
        case _ if len(spelled) == 1:
            return spelled
        case str() if value.strip().lower() in _NOTHING:
            return [None]
        case str():
            inside = _decoded(value)
            return [inside] if isinstance(inside, list | dict | str) or (scalars and inside is not None) else []
        case int() if scalars and not isinstance(value, bool):  # A float may have lost digits, as 1.10 has.
            return [str(value)]
        case [only]:
            return [only]
        case {"value": only, **rest} if rest.keys() <= {"type", "description"}:
            return [only]
        case dict() if len(value) == 1 and isinstance(only := next(iter(value.values())), list):
            return [only]
    return []


def _in_a_list(value: Any, forms: list[Json]) -> Any:
    """One item for a list of them. Text with separators in it might be several, and is left to be refused."""
    lists = [form for form in forms if form.get("type") == "array" and "maxItems" not in form]
    if len(lists) != 1 or value in (None, "", {}) or isinstance(value, list):
        return value
    return value if isinstance(value, str) and re.search(r"[,;\n]|^\s*[\[{]", value) else [value]


def _decoded(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return storable(decode(text))
    return storable(repaired(text)) if re.fullmatch(r"\s*(\[.*\]|\{.*\})\s*", text, re.DOTALL) else None


def _plain(value: Any) -> str:
    return str(value).strip().casefold()
