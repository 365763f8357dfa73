"""Text as people and their programs save it."""

import contextlib
import io
from pathlib import Path
from typing import BinaryIO

_BLOCK = 64 * 1024
_CONFIDENT = 0.5


def encoding_of(file: BinaryIO) -> str | None:
    """None if it is not text."""
    return _detect(file)[0]


def encoding_at(path: Path) -> str | None:
    with path.open("rb") as file:
        return encoding_of(file)


def decode(data: bytes, declared: str | None = None) -> str | None:
    """A declared charset counts if the bytes are valid in it."""
    with contextlib.suppress(LookupError, UnicodeError):
        if declared:
            return data.decode(declared)
    return (encoding := encoding_of(io.BytesIO(data))) and data.decode(encoding, "replace")


def is_doubtful(data: bytes, text: str, declared: str | None) -> bool:
    """Whether `decode` lost bytes, or guessed from few letters at a code page other than Western Windows."""
    if "\ufffd" in text and "\ufffd".encode() not in data:
        return True
    return not declared and text != data.decode("cp1252", "replace") and _detect(io.BytesIO(data))[1] < _CONFIDENT


def _detect(file: BinaryIO) -> tuple[str | None, float]:
    """The sample is the first lines that are not plain ASCII, since many that are would drown them."""
    import chardet

    sample = block = file.read(_BLOCK)
    if b"\0" not in block and b"charset" not in block:  # Or it is binary, or UTF-16, or says what it is.
        telling = b""
        while block and len(telling) < _BLOCK:
            lines = (block + file.readline(_BLOCK)).splitlines(keepends=True)
            telling += b"".join(line for line in lines if not line.isascii())
            block = file.read(_BLOCK)
        sample = telling or sample
    else:
        while block and block.isascii():
            block = file.read(_BLOCK)
        sample = block + file.read(_BLOCK) or sample
    sample = sample.replace(b"\x1b", b" ")  # A log with colours is text too.
    found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False)
    return "utf-8" if found["encoding"] == "ascii" else found["encoding"], found["confidence"]
