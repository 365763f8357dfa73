"""Rewriting a JSON schema in the forms that every provider takes, without refusing anything that it accepted.

It accepts no more than before either, but for two forms that providers refuse and that have no equivalent: a `oneOf`
whose branches overlap, and a choice at the top of a tool's parameters. The tool still checks those itself.
"""

from typing import Any
from urllib.parse import unquote

import msgspec

from teambus_protocol.schema.messages import Json

_ANYTHING = {"description": "Any JSON value"}
_ONLY_LABELS = frozenset({"$schema", "$id", "$comment", "$defs", "definitions", "title", "discriminator"})
_HOLDS_ONE = (
    "items",
    "additionalItems",
    "additionalProperties",
    "propertyNames",
    "contains",
    "not",
    "if",
    "then",
    "else",
)
_HOLDS_A_LIST = ("anyOf", "oneOf", "allOf", "prefixItems")
_HOLDS_A_MAP = ("properties", "patternProperties", "dependentSchemas")
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_MOST_INLINED = 500


def portable(schema: Json) -> Json:
    """References are written out in place, since small models and some servers cannot follow them."""
    kept: Json = {}
    inlined = 0

    def visit(node: Any, within: tuple[str, ...]) -> Json:
        nonlocal inlined
        if not isinstance(node, dict):
            return {"not": {}} if node is False else {}
        rewritten = _rewritten(_mapped(node, lambda child: visit(child, within)))
        if not isinstance(reference := rewritten.pop("$ref", None), str):
            return rewritten
        if reference in within or (inlined := inlined + 1) > _MOST_INLINED:
            name = "root" if reference == "#" else "_".join(reference.split("/")[2:])
            if name not in kept:
                kept[name] = {}
                kept[name] = visit(_target(schema, reference), (*within, reference))
            return {"$ref": f"#/$defs/{name}"}
        return _merged(visit(_target(schema, reference), (*within, reference)), rewritten)

    result = visit(schema, ("#",))
    return result | {"$defs": kept} if kept else result


def as_parameters(schema: Json) -> Json:
    """A tool's parameters, which must be one plain object."""
    schema = portable(schema)
    choices = {name: schema.pop(name) for name in ("anyOf", "allOf", "not", "enum") if name in schema}
    properties = schema.get("properties", {})
    branches = [*choices.get("anyOf", ()), *choices.get("allOf", ())]
    for name in dict.fromkeys(name for branch in branches for name in branch.get("properties", ())):
        forms = _distinct([branch["properties"][name] for branch in branches if name in branch.get("properties", ())])
        properties.setdefault(name, forms[0] if len(forms) == 1 else {"anyOf": forms})
    if choices:
        rule = f"The arguments must also fit this schema: {msgspec.json.encode(choices).decode()}"
        schema["description"] = f"{schema.get('description', '')} {rule}".strip()
    return schema | {"type": "object", "properties": properties}


def _mapped(node: Json, visit: Any) -> Json:
    """Visits the schemas inside a schema. A `default` or an `enum` is data, whatever keys it has."""
    node = {key: value for key, value in node.items() if key not in _ONLY_LABELS and not key.startswith("x-")}
    if isinstance(node.get("items"), list):  # A tuple, as drafts before 2020 wrote it.
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", True)
    if node.get("items") is False:
        length = len(node.get("prefixItems", ()))
        node["maxItems"] = min(node.get("maxItems", length), length)
        del node["items"]
    if isinstance(node.get("properties"), dict):
        flagged = [
            name for name, each in node["properties"].items() if isinstance(each, dict) and each.get("required") is True
        ]
        node |= {"required": [*_list(node.get("required")), *flagged]} if flagged else {}
    for key, value in list(node.items()):
        if key in _HOLDS_ONE and not (key == "additionalProperties" and isinstance(value, bool)):
            node[key] = visit(value)
        elif key in _HOLDS_A_LIST:
            node[key] = [visit(child) for child in _list(value)]
        elif key in _HOLDS_A_MAP:
            node[key] = {name: visit(child) for name, child in value.items()} if isinstance(value, dict) else {}
    return node


def _rewritten(node: Json) -> Json:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "oneOf" in node:
        node = _merged(node, {"anyOf": node.pop("oneOf")})
    for part in node.pop("allOf", ()):
        node = _merged(node, part)
    for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:  # As draft 4 wrote it.
            node[exclusive] = node.pop(bound)
    if not isinstance(node.get("required", []), list):
        del node["required"]
    if "enum" in node and "type" not in node:
        kinds = {_JSON_TYPES.get(type(value)) for value in _list(node["enum"])}
        node |= {"type": kinds.pop()} if len(kinds) == 1 and None not in kinds else {}
    is_open = "patternProperties" not in node and node.get("additionalProperties", True) is True
    undeclared = [name for name in node.get("required", ()) if name not in node.get("properties", ())]
    if node.get("type") == "object" and is_open and undeclared:  # Gemini refuses to require what is not declared.
        node["properties"] = node.get("properties", {}) | {name: dict(_ANYTHING) for name in undeclared}
    kinds_given = _list(node.get("type")) or [node.get("type")]
    if "array" in kinds_given:
        node = _with_items(node)
    if node.pop("nullable", False) is True and "type" in node:
        kinds_given = [*kinds_given, "null"]
    elif not isinstance(node.get("type"), list):
        return node
    outside = {key: node.pop(key) for key in ("description", "default") if key in node}
    takes_null = None in node.get("enum", [None])
    forms = [node | {"type": kind} for kind in kinds_given if kind != "null"]
    forms += [{"type": "null"}] * ("null" in kinds_given and (takes_null or not forms))
    return (forms[0] if len(forms) == 1 else {"anyOf": forms}) | outside


def _with_items(array: Json) -> Json:
    """OpenAI and Gemini refuse an array that does not say what its items are."""
    places = array.get("prefixItems", [])
    if places and array.get("maxItems", len(places) + 1) <= len(places):
        forms = _distinct(places)
        if len(forms) > 1:
            return array | {"items": {"anyOf": forms}}
        del array["prefixItems"]
        array["items"] = forms[0]
    return array | {"items": array.get("items") or dict(_ANYTHING)}


def _merged(first: Json, second: Json) -> Json:
    """One schema that demands what both do."""
    shared = {key for key in first.keys() & second.keys() if first[key] != second[key]} - {"description", "default"}
    ours, theirs = first.get("properties", {}), second.get("properties", {})
    # What is additional depends on the properties beside it.
    would_open = any(
        each.get("additionalProperties", True) is not True and (ours | theirs).keys() != own.keys()
        for each, own in ((first, ours), (second, theirs))
    )
    if shared - {"properties", "required"} or would_open:
        return first | {"allOf": [*first.get("allOf", ()), second]}
    merged = first | second
    if "properties" in shared:
        merged["properties"] = {name: _merged(ours.get(name, {}), theirs.get(name, {})) for name in ours | theirs}
    if "required" in shared:
        merged["required"] = _distinct([*first["required"], *second["required"]])
    return merged


def _target(schema: Json, reference: str) -> Any:
    """What a reference points at. One that leads outside the schema, or nowhere, allows anything."""
    found: Any = schema if reference.startswith("#") else True
    for token in unquote(reference).split("/")[1:]:
        key = token.replace("~1", "/").replace("~0", "~")
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        found = found.get(key, True) if isinstance(found, dict) else True
    return found


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _distinct(values: list[Any]) -> list[Any]:
    return [value for at, value in enumerate(values) if value not in values[:at]]
