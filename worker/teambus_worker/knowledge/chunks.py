"""Cutting text into pieces that a search can return."""

import re
from collections.abc import Iterator

CHUNK_CHARS = 1000  # About as much as the embedding model reads.
_OVERLAP_CHARS = 150
_BREAKS = (". ", "? ", "! ", "。", "\n", " ")


def chunks(text: str) -> Iterator[str]:
    """Pieces that end at a paragraph where they can. Those that end inside one overlap the next."""
    text = text.replace("\xa0", " ")  # Some exports use no other kind of space, and so would offer no break.
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip()
    start = 0
    while len(text) - start > CHUNK_CHARS:
        earliest, latest = start + CHUNK_CHARS // 2, start + CHUNK_CHARS
        if (end := text.rfind("\n\n", earliest, latest)) >= 0:
            following = end + 2
        else:
            end = next((at + 1 for mark in _BREAKS if (at := text.rfind(mark, earliest, latest)) >= 0), latest)
            following = max(text.find(" ", end - _OVERLAP_CHARS, end), end - _OVERLAP_CHARS)
        if piece := text[start:end].strip():
            yield piece
        start = following
    if piece := text[start:].strip():
        yield piece
