"""JSON to and from servers: msgspec for speed, and the standard library for what msgspec rightly refuses."""

import json
from typing import Any

import msgspec

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_plain
from teambus_protocol.schema.text import encodable


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        plain = msgspec.to_builtins(value, enc_hook=msgspec.json.decode)  # The hook is for `msgspec.Raw`.
        return encodable(json.dumps(plain, ensure_ascii=False)).encode()


def decode(data: bytes | str) -> Any:
    """Takes lone surrogates, broken UTF-8 and raw line breaks in strings. Raises `ValueError` for worse."""
    try:
        return msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        try:
            return json.loads(data if isinstance(data, str) else data.decode(errors="replace"), strict=False)
        except RecursionError:
            raise ValueError("nested too deep") from None


def storable(value: object) -> Any:
    """`value` as it can cross the bus, or None if it is nested too deep or holds a NaN."""
    try:
        check_plain("value", value)
    except InvalidInput:
        return None
    return msgspec.json.decode(encode(value))
