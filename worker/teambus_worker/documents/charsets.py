"""Text as people and their programs save it."""

import io
from pathlib import Path
from typing import BinaryIO

_BLOCK = 64 * 1024


def encoding_of(file: BinaryIO) -> str | None:
    """None if it is not text. The sample begins where plain ASCII ends, so memory does not grow with the file."""
    import chardet

    head = block = file.read(_BLOCK)
    while block and block.isascii():
        block = file.read(_BLOCK)
    sample = (block + file.read(_BLOCK) or head).replace(b"\x1b", b" ")  # A log with colours is text too.
    found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False)["encoding"]
    return "utf-8" if found == "ascii" else found


def encoding_at(path: Path) -> str | None:
    with path.open("rb") as file:
        return encoding_of(file)


def decode(data: bytes) -> str | None:
    return (encoding := encoding_of(io.BytesIO(data))) and data.decode(encoding, "replace")
