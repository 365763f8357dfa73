"""Users' typed values, such as dataclasses and pydantic models, as the JSON that is stored for them."""

import sys
from pathlib import PurePath
from typing import Any

import msgspec

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_json, check_message


def as_json(what: str, value: Any) -> Any:
    """Returns plain JSON values from which the value's type can read it again. Raises `InvalidInput`."""
    try:
        plain = msgspec.to_builtins(value, str_keys=True, enc_hook=_foreign)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(
            f"The {what} cannot be stored as JSON: {error}. Use text, numbers, lists, dicts, or a dataclass, msgspec "
            "or pydantic type."
        ) from None
    return check_json(what, {"value": plain})["value"]


def as_json_text(what: str, value: Any) -> str:
    return msgspec.json.encode(as_json(what, value)).decode()


def message_text(message: Any) -> str:
    """Returns a message for a workflow as it is stored: text as it is, and a typed value as JSON."""
    if message is None or isinstance(message, str | bytes):
        return check_message(message)
    return as_json_text("message", message)


def is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _foreign(value: Any) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, PurePath):
        return str(value)
    if pydantic_core := sys.modules.get("pydantic_core"):  # If it has not been imported, the value is not pydantic's.
        return pydantic_core.to_jsonable_python(value, by_alias=True, round_trip=True)
    raise TypeError(f"it holds a {type(value).__name__}")
