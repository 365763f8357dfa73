"""What every reader gives: a file's text in sections, and what it had to leave out."""

from importlib.util import find_spec
from typing import NamedTuple

from teambus_protocol.schema.errors import MissingExtra
from teambus_protocol.schema.text import one_line


class Section(NamedTuple):
    place: str
    """Where in the file: its headings, or its page."""
    text: str


class Unreadable(Exception):
    """A file holds nothing that we can get at. The message says why, and what to do."""


class Document(NamedTuple):
    sections: list[Section]
    gaps: tuple[str, ...] = ()
    """Sentences on the text that is missing or doubtful, and what to do."""
    pictures: int = 0
    """How many it holds. They are not in the text."""

    @property
    def text(self) -> str:
        return "\n\n".join(f"[{place}]\n{text}" if place else text for place, text in self.sections)


def require(module: str, purpose: str) -> None:
    if not find_spec(module):
        raise Unreadable(f"{MissingExtra.of(purpose, 'files')}.")


class Outline:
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
