"""From a response's bytes to its chunks: server-sent events, or plain JSON from a server that does not stream."""

from codecs import BOM_UTF8
from typing import Any

import msgspec

from teambus_worker.models.failures import STOPPED_EARLY, Failed, Transient, reported
from teambus_worker.models.lenient_json import decode
from teambus_worker.models.openai.reply import Chunk, ReplyBuilder

_MAX_BYTES = 256 * 1024 * 1024  # Far more than any real reply, envelopes included; it ends an endless one.
_NOT_CHAT = "Check the base URL, which usually ends in /v1."
_decode_chunk = msgspec.json.Decoder(Chunk).decode


class EventReader:
    """The first byte tells the two forms apart, since servers get Content-Type wrong."""

    def __init__(self, reply: ReplyBuilder) -> None:
        self.done = False
        self._reply = reply
        self._first = b""
        self._size = 0
        self._unread: list[bytes] = []
        self._event = b""

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > _MAX_BYTES:
            raise Failed("its reply does not end", "Set max_tokens.")
        if not self._first:
            data = data.lstrip(BOM_UTF8 + b" \r\n")
            self._first = data[:1]
            if self._first == b"<":
                raise Failed("it sent a web page, not a chat completion", _NOT_CHAT)
        end = 0 if self._first == b"{" else data.rfind(b"\n") + 1
        if end:
            self._read_lines(b"".join([*self._unread, data[:end]]))
            self._unread.clear()
        self._unread.append(data[end:])

    def close(self) -> None:
        """Raises unless the reply was whole."""
        rest = b"".join(self._unread)
        if self._first == b"{":
            if (chunk := _chunk(rest)) is None:
                raise Transient("its reply is not valid JSON")
            self._reply.add(chunk)
            if not chunk.choices:
                raise Failed(f"it sent no chat completion, but {rest[:2000].decode(errors='replace')}", _NOT_CHAT)
            return
        if not self.done:
            self._read_lines(rest)
        if not (self.done or self._reply.finish_reason):
            raise Transient(STOPPED_EARLY)

    def _read_lines(self, lines: bytes) -> None:
        for line in lines.splitlines():
            if not line:
                if self._event:
                    raise Transient(f"its stream holds what is no chunk: {self._event[:2000].decode(errors='replace')}")
            elif line[:5] == b"data:":
                data = line[5:].strip()
                if data == b"[DONE]" and not self._event:
                    self.done = True
                    return
                # An event may span lines, yet some servers leave out the blank line that ends one.
                if (chunk := _chunk(self._event + data)) is None:
                    self._event += data
                else:
                    self._event = b""
                    self._reply.add(chunk)
            elif line.startswith(b"error:"):
                raise reported(_error(line[6:]))


def _chunk(data: bytes) -> Chunk | None:
    try:
        return _decode_chunk(data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        try:
            return msgspec.convert(decode(data), Chunk)
        except (ValueError, msgspec.ValidationError):
            return None


def _error(data: bytes) -> Any:
    try:
        return decode(data)
    except ValueError:
        return data.decode(errors="replace")
