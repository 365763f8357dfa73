"""Text as people and their programs save it."""

from pathlib import Path

SAMPLE_BYTES = 4 * 1024 * 1024


def encoding_of(data: bytes) -> str | None:
    """None if it is not text."""
    import chardet

    sample = data[:SAMPLE_BYTES].replace(b"\x1b", b" ")  # A log with colours is text too.
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(sample, encoding_era=era, max_bytes=SAMPLE_BYTES, compat_names=False)["encoding"]
    return "utf-8" if found == "ascii" else found


def encoding_at(path: Path) -> str | None:
    with path.open("rb") as file:
        return encoding_of(file.read(SAMPLE_BYTES))


def decode(data: bytes) -> str | None:
    return (encoding := encoding_of(data)) and data.decode(encoding, "replace")
