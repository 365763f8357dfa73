"""Making text that others wrote safe to store, to show and to send to a model."""

import re

import msgspec

# C0 and C1 controls but tab and newline, and the marks that reverse a line's direction.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_USERINFO = re.compile(r"(?<=://)[^/\s]*@")


def printable(text: str) -> str:
    """`text` with whatever a terminal would obey written out as an escape."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 80) -> str:
    line = " ".join(printable(text[: width * 4]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def encodable(text: str) -> str:
    """`text` without lone surrogates, which UTF-8 cannot carry, and as a plain `str` if it was of a subclass."""
    return str.__str__(text) if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def cut(text: str, limit: int) -> str:
    note = f"\n[Cut: these are the first {limit:,} of {len(text):,} characters.]"
    return text if len(text) <= limit else text[:limit] + note


def without_credentials(url: str) -> str:
    return _USERINFO.sub("", url)


def json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()
