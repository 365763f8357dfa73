"""Words as they were written, from the text of a typeset page."""

import re
import unicodedata

_BROKEN = re.compile(r"([^\W\d_]+)([-\u2010\xad]) *\n\s*([^\W\d_]+)")
_LETTER_SPACED = re.compile(r"(?<!\S)(?:[^\W\d_] ){3,}[^\W\d_](?![^\W\d_])")
# TeX draws an accent as a letter of its own, and then the letter under it.
_ACCENTS = {"\xb4": "\u0301", "\xa8": "\u0308", "\u02c6": "\u0302", "\u02dc": "\u0303", "\xb8": "\u0327"}
_LOOSE_ACCENT = re.compile(rf"(?<=[^\W\d_]) ?([{''.join(_ACCENTS)}]) ?([aeiouyncAEIOUYNC\u0131])")
_LIGATURE = re.compile("[\ufb00-\ufb06]")


def as_written(pages: list[str]) -> list[str]:
    """Joins words that were broken at a line's end or spaced out, and puts ligatures and accents back as letters."""
    pages = [_LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), page) for page in pages]
    pages = [_LOOSE_ACCENT.sub(_accented, _LETTER_SPACED.sub(_closed_up, page)) for page in pages]
    known = set(re.findall(r"[^\W\d_]+(?:-[^\W\d_]+)?", _BROKEN.sub(" ", " ".join(pages)).casefold()))

    def joined(broken: re.Match[str]) -> str:
        """The hyphen is the word's own if the document shows that, or if a name follows it."""
        first, hyphen, second = broken.groups()
        halves = first.casefold(), second.casefold()
        is_compound = "-".join(halves) in known or (known.issuperset(halves) and "".join(halves) not in known)
        keeps = hyphen != "\xad" and (is_compound or (second[0].isupper() and not first.isupper()))
        return f"{first}-{second}" if keeps else first + second

    return [_BROKEN.sub(joined, page) for page in pages]


def _closed_up(letters: re.Match[str]) -> str:
    return letters[0].replace(" ", "")


def _accented(found: re.Match[str]) -> str:
    return unicodedata.normalize("NFC", found[2].replace("\u0131", "i") + _ACCENTS[found[1]])
