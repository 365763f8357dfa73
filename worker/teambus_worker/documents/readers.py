"""Markdown, text, HTML and PDF as sections of plain text."""

import io
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from importlib.util import find_spec
from typing import NamedTuple

from teambus_protocol.schema.errors import MissingExtra
from teambus_protocol.schema.text import encodable, one_line
from teambus_worker.documents.charsets import decode
from teambus_worker.documents.typesetting import as_written

_MARKDOWN = (".md", ".markdown", ".mdx")
_HTML = (".html", ".htm", ".xhtml")
SUFFIXES = (*_MARKDOWN, *_HTML, ".txt", ".text", ".rst", ".pdf")

_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_LEVELS = {f"h{level}": level for level in range(1, 7)}
_HIDDEN = {"script", "style", "template", "noscript", "svg", "nav", "title"}
_BLOCKS = {"p", "div", "section", "article", "header", "footer", "aside", "main", "blockquote", "pre", "table"}
_LINES = {"br", "hr", "li", "tr", "dt", "dd", "caption", "figcaption", "summary", "option"}


class Section(NamedTuple):
    place: str
    """Where in the file: its headings, or its page."""
    text: str


class Unreadable(Exception):
    """A file holds no text that we can get at. The message says why, and what to do."""


def sections(data: bytes, suffix: str) -> list[Section]:
    suffix = suffix.lower()
    if suffix == ".pdf" or data.startswith(b"%PDF-"):
        return pdf_sections(data)
    text = decode(data)
    if text is None:
        raise Unreadable("It is not text. Save it as Markdown, text, HTML or PDF.")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").replace("\0", "").rstrip("\x1a")
    if suffix in _HTML:
        return html_sections(text)
    return _markdown_sections(text) if suffix in _MARKDOWN else [Section("", text)]


def html_sections(html: str) -> list[Section]:
    parser = _HtmlOutline()
    try:
        parser.feed(html)
        parser.close()
    except AssertionError as error:  # How html.parser refuses a malformed declaration.
        raise Unreadable(f"Its HTML is broken ({one_line(str(error))}). Save it again from a browser.") from None
    return parser.outline.finish()


def pdf_sections(data: bytes) -> list[Section]:
    if not find_spec("pypdf"):
        raise MissingExtra.of("Reading PDF", "pdf")
    import pypdf

    try:
        pages = [encodable(page.extract_text()) for page in pypdf.PdfReader(io.BytesIO(data)).pages]
    except pypdf.errors.FileNotDecryptedError:
        raise Unreadable("It needs a password. Save a copy without one.") from None
    except pypdf.errors.DependencyError:
        raise MissingExtra.of("Reading an encrypted PDF", "pdf") from None
    except Exception as error:  # On a damaged file pypdf raises almost anything.
        raise Unreadable(f"It is damaged ({one_line(str(error))}). Export it again.") from None
    if not any(page.strip() for page in pages):
        raise Unreadable("It has no text, and may be a scan. Run OCR on it first.")
    return [Section(f"page {number}", page.replace("\0", "")) for number, page in enumerate(as_written(pages), 1)]


class _Outline:
    """Collects text under the trail of headings that leads to it."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self._trail: list[tuple[int, str]] = []
        self._sections: list[Section] = []

    def heading(self, level: int, title: str) -> None:
        self._end_section(next_level=level)
        self._trail = [*(entry for entry in self._trail if entry[0] < level), (level, title)]

    def finish(self) -> list[Section]:
        self._end_section(next_level=0)
        return self._sections

    def _end_section(self, next_level: int) -> None:
        text = "".join(self.text).strip()
        self.text.clear()
        # A heading with nothing under it is in no other section's trail, and would be lost.
        if not text and self._trail and next_level <= self._trail[-1][0]:
            text = self._trail[-1][1]
        if text:
            self._sections.append(Section(" > ".join(one_line(title, 100) for _, title in self._trail), text))


def _markdown_sections(text: str) -> list[Section]:
    outline = _Outline()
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


class _HtmlOutline(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.outline = _Outline()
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

    def handle_endtag(self, tag: str) -> None:
        if tag in self._hidden:
            del self._hidden[self._hidden.index(tag) :]
        elif tag in _LEVELS:
            self._end_heading()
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
