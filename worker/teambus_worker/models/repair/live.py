"""Which of a reply's text to show while it is still arriving."""

import re
from typing import Literal

from teambus_protocol.schema.text import encodable
from teambus_worker.models.base import TextSink
from teambus_worker.models.repair.reasoning import CLOSING_TAG
from teambus_worker.models.repair.written import CALL_MARKER

_MARKER = re.compile(rf"(?P<open><think(?:ing)?>)|(?P<close>{CLOSING_TAG.pattern})|{CALL_MARKER}")
_LONGEST_MARKER = 14
# The start of a marker, or the first half of a surrogate pair.
_UNFINISHED = re.compile(r"(?:<[a-z_/|]*|\[[A-Z_]*|[\ud800-\udbff])\Z")
_BEFORE_JSON = re.compile(r"(?:`{1,3}\w{0,12}\s*)?(?:\[\s*)?")


class LiveText:
    """Holds back what looks like thinking or a call. That is a guess, which `settle` puts right at the end."""

    def __init__(self, sink: TextSink, *, may_call: bool) -> None:
        self._sink = sink
        self._may_call = may_call
        self._state: Literal["starting", "flowing", "thinking", "held"] = "starting"
        self._has_thought = False
        self._pending = ""
        self._written: list[str] = []

    def add(self, text: str) -> None:
        if self._state == "flowing" and not self._pending and text.isascii() and "<" not in text and "[" not in text:
            self._write(text)
        elif self._state != "held":
            self._pending += text
            while self._advance():
                pass

    def settle(self, content: str) -> None:
        """Leaves exactly `content` in the sink."""
        written = "".join(self._written)
        if not content.startswith(written):
            self._sink.reset()
            self._written.clear()
            written = ""
        self._write(content[len(written) :])

    def _advance(self) -> bool:
        """Deals with the pending text as far as the next change of state, and says whether there was one."""
        if self._state == "thinking":
            closing = CLOSING_TAG.search(self._pending)
            self._pending = self._pending[closing.end() if closing else -_LONGEST_MARKER :]
            if closing:
                self._state = "flowing" if self._written else "starting"
            return bool(closing)
        if self._state == "starting":
            return self._start()
        return self._state == "flowing" and self._flow()

    def _start(self) -> bool:
        head = self._pending.lstrip()
        opening = _BEFORE_JSON.match(head) if self._may_call else None
        first = head[opening.end() if opening else 0 :][:1]
        if not first or _UNFINISHED.match(head[: _LONGEST_MARKER + 1]):
            return False
        if self._has_thought or _MARKER.match(head):
            self._pending = head
        self._state = "held" if self._may_call and first == "{" else "flowing"
        return True

    def _flow(self) -> bool:
        text = self._pending
        marker = _MARKER.search(text)
        if not marker:
            unfinished = _UNFINISHED.search(text, max(0, len(text) - _LONGEST_MARKER))
            end = unfinished.start() if unfinished else len(text)
            self._write(encodable(text[:end]))
            self._pending = text[end:]
            return False
        self._pending = text[marker.end() :]
        self._has_thought = True
        if marker["close"]:
            self.settle("")
            self._state = "starting"
        else:
            self._write(encodable(text[: marker.start()]))
            self._state = "thinking" if marker["open"] else "held"
        return True

    def _write(self, text: str) -> None:
        if text:
            self._written.append(text)
            self._sink.write(text)
