"""Markdown and HTML as sections of plain text."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser

from teambus_protocol.schema.text import one_line
from teambus_worker.documents.document import Outline, Section, Unreadable

_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_LEVELS = {f"h{level}": level for level in range(1, 7)}
_HIDDEN = {"script", "style", "template", "noscript", "svg", "nav", "title"}
_BLOCKS = {"p", "div", "section", "article", "header", "footer", "aside", "main", "blockquote", "pre", "table"}
_STRUCK = {"del", "s", "strike"}
_LINES = {"br", "hr", "li", "tr", "dt", "dd", "caption", "figcaption", "summary", "option", "textarea"}


def html_sections(html: str) -> list[Section]:
    parser = _HtmlOutline()
    try:
        parser.feed(html)
        parser.close()
    except AssertionError as error:  # How html.parser refuses a malformed declaration.
        raise Unreadable(f"Its HTML is broken ({one_line(str(error))}). Save it again from a browser.") from None
    return parser.outline.finish()


def markdown_sections(text: str) -> list[Section]:
    outline = Outline()
    for line, in_code in _markdown_lines(text):
        if not in_code and (heading := _HEADING.match(line)):
            outline.heading(len(heading[1]), re.sub(r" #+$", "", heading[2].strip()))
        else:
            outline.text.append(line + "\n")
    return outline.finish()


def _markdown_lines(text: str) -> Iterator[tuple[str, bool]]:
    fence = ""
    for line in text.split("\n"):
        if (found := _FENCE.match(line)) and found[1].startswith(fence):
            fence = "" if fence else found[1]
        yield line, bool(fence)


def _mark_of(tag: str, attributes: dict[str, str | None]) -> str:
    """What a tag shows that is in none of its text."""
    match tag, attributes:
        case "sup", _:
            return "^"
        case "img", _:
            return f"[picture: {attributes['alt']}]" if attributes.get("alt") else ""
        case "option", {"selected": _}:
            return "[chosen] "
        case "input", {"type": "checkbox" | "radio"}:
            return "[x] " if "checked" in attributes else "[ ] "
        case "input", {"value": str(value)} if attributes.get("type") not in ("hidden", "password"):
            return f" {value} "
    return "[struck out: " if tag in _STRUCK else ""


class _HtmlOutline(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.outline = Outline()
        self._hidden: list[str] = []
        self._heading: tuple[int, list[str]] | None = None
        self._preformatted = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _HIDDEN:
            self._hidden.append(tag)
        if self._hidden:
            return
        if tag in _LEVELS or tag in _BLOCKS:
            self._end_heading()
        if tag in _LEVELS:
            self._heading = (_LEVELS[tag], [])
        self._preformatted |= tag == "pre"
        self._write("\n\n" if tag in _BLOCKS else "\n" if tag in _LINES else " | " if tag in ("td", "th") else "")
        self._write(_mark_of(tag, dict(attrs)))

    def handle_endtag(self, tag: str) -> None:
        if tag in self._hidden:
            del self._hidden[self._hidden.index(tag) :]
        elif tag in _LEVELS:
            self._end_heading()
        elif tag in _STRUCK and not self._hidden:
            self._write("]")
        elif tag in _BLOCKS or tag in ("ul", "ol"):
            self._preformatted &= tag != "pre"
            self._write("\n\n")

    def handle_data(self, data: str) -> None:
        if not self._hidden:
            self._write(data if self._preformatted else re.sub(r"\s+", " ", data))

    def close(self) -> None:
        super().close()
        self._end_heading()

    def _write(self, text: str) -> None:
        (self._heading[1] if self._heading else self.outline.text).append(text)

    def _end_heading(self) -> None:
        if self._heading and (title := "".join(self._heading[1]).strip()):
            self.outline.heading(self._heading[0], title)
        self._heading = None
