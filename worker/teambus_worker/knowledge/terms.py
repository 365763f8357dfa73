"""Text as FTS5 should index it, and a query as phrases that FTS5 cannot mistake for its own syntax."""

import itertools
import re
import unicodedata

from teambus_protocol.schema.text import encodable

_MAX_QUERY_CHARS = 2000
_MAX_PHRASES = 32
# Thai, kana, Han and Hangul, in which spaces do not mark the words. They are indexed by letter, and found by pairs.
_UNSPACED = re.compile("([\u0e01-\u0e30\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+)")
_COMMON = re.compile(
    "a|about|an|and|are|as|at|be|by|can|did|do|does|for|from|how|i|in|is|it|me|my|of|on|or|our|s|that|the|this|to|was"
    "|we|what|when|where|which|who|why|with|you|your"
)


def indexed(text: str) -> str:
    return _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", _normal(text))


def phrases(query: str) -> list[str]:
    text = _normal(encodable(query[:_MAX_QUERY_CHARS])).lower()
    words: list[str] = []
    for part in _UNSPACED.split(text):
        if _UNSPACED.fullmatch(part):
            words += [" ".join(pair) for pair in itertools.pairwise(part)] or [part]
        else:
            words += "".join(char if unicodedata.category(char)[0] in "LNM" else " " for char in part).split()
    telling = [word for word in words if not _COMMON.fullmatch(word)] or words
    return [f'"{word}"' for word in dict.fromkeys(telling)][:_MAX_PHRASES]


def _normal(text: str) -> str:
    # Ligatures and soft hyphens, which PDFs and web pages are full of, would hide a word from its plain spelling.
    return unicodedata.normalize("NFKC", text).replace("\xad", "")
