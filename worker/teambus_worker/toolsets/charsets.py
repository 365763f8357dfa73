"""Finding the encoding of text as people and their programs save it."""

import codecs
import io
from pathlib import Path
from typing import BinaryIO

_BLOCK = 64 * 1024
_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16's mark, with which it begins.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CODE_PAGES = [*(f"cp{number}" for number in range(1250, 1258)), "cp874", "cp932", "gb18030", "cp949", "cp950"]


def encoding_of(file: BinaryIO) -> str | None:
    """The encoding of a seekable file, or None if it is not text. Memory does not grow with the file."""
    head = file.read(_BLOCK)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if b"\0" in head and not _only_stray_nuls(head):
        return _unmarked_utf16(head)
    file.seek(0)
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    valid = invalid = 0
    sample = b""
    while block := file.read(_BLOCK):
        text = decoder.decode(block)
        if text.isascii() and block.isascii():
            continue
        broken = text.count("\ufffd") - block.count("\ufffd".encode())
        invalid += broken
        valid += len(text) - len(text.encode("ascii", "ignore")) - broken
        if len(sample) < _BLOCK:
            sample += b"".join(line for line in block.splitlines(keepends=True) if not line.isascii())
    invalid += len(decoder.decode(b"", final=True))
    # Other encodings seldom form UTF-8 by chance, so a file with more good sequences than bad is damaged UTF-8.
    return "utf-8" if valid >= invalid else _code_page(sample)


def encoding_at(path: Path) -> str | None:
    with path.open("rb") as file:
        return encoding_of(file)


def decode(data: bytes, declared: str | None = None) -> str | None:
    """`data` as text, or None if it is not text. What is `declared` counts only where the bytes leave doubt."""
    encoding = encoding_of(io.BytesIO(data))
    if encoding is None:
        return None
    if declared and not encoding.startswith("utf"):
        try:
            # As in browsers: what is labelled Latin-1 is nearly always Windows-1252.
            return data.decode("cp1252" if codecs.lookup(declared).name == "iso8859-1" else declared)
        except (LookupError, ValueError):
            pass
    return data.decode(encoding, "replace")


def _only_stray_nuls(head: bytes) -> bool:
    """Exports from databases leave a NUL here and there. Binary files have many, and other control bytes too."""
    return head.count(0) <= len(head) // 1000 + (len(head) > 16) and not any(byte in head for byte in range(1, 8))


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[::2].count(0), head[1::2].count(0)
    if min(even, odd) * 10 > max(even, odd) or max(even, odd) * 20 < len(head):
        return None
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    return None if "\0" in head.decode(encoding, "replace") else encoding


def _code_page(sample: bytes) -> str:
    import charset_normalizer

    if _looks_japanese(sample):
        return "cp932"
    best = charset_normalizer.from_bytes(sample, cp_isolation=_CODE_PAGES, preemptive_behaviour=False).best()
    if best is None or (_looks_western(sample) and not _clearly_better(best.encoding, sample)):
        return "cp1252"
    return best.encoding


def _looks_japanese(sample: bytes) -> bool:
    """charset_normalizer takes short Japanese for Korean, but no other encoding yields so much kana by chance."""
    wide = [char for char in sample.decode("cp932", "replace") if not char.isascii()]
    return "\ufffd" not in wide and sum("ぁ" <= char <= "ヶ" for char in wide) * 4 > len(wide)


def _looks_western(sample: bytes) -> bool:
    """Western text has an accent here and there. Other scripts, read as Windows-1252, are long runs of them."""
    text = sample.decode("cp1252", "replace")
    runs = "".join(" " if char.isascii() else char for char in text).split()
    return "\ufffd" not in text and sum(len(run) for run in runs if len(run) > 3) * 4 <= sum(map(len, runs))


def _clearly_better(encoding: str, sample: bytes) -> bool:
    """Whether `encoding` makes letters of what Windows-1252 shows as symbols inside words, as Polish ł shows as ³."""
    western, other = sample.decode("cp1252"), sample.decode(encoding, "replace")
    return len(western) == len(other) and any(
        western[at] in "¹²³¼½¾¥£¯¿¡" and western[at - 1].isalpha() and other[at : at + 2].isalpha()
        for at in range(1, len(western) - 1)
    )
