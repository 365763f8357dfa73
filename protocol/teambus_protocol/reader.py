"""Cutting what a NATS server sends into messages. No I/O."""

from collections.abc import Iterator

from msgspec import Struct


class Msg(Struct, frozen=True, gc=False):
    subject: str
    reply: str
    data: bytes
    headers: bytes = b""
    """As they came, since few are ever looked at."""

    @property
    def status(self) -> str | None:
        """The code of a message that is only a status from the server."""
        return self.headers[9:12].decode() if self.headers[8:9] == b" " and not self.data else None

    def header(self, name: bytes) -> bytes:
        return self.headers.partition(b"\r\n%b: " % name)[2].partition(b"\r\n")[0]


class Reader:
    def __init__(self) -> None:
        self._unread = bytearray()
        self._needed = 0

    def read(self, data: bytes) -> Iterator[tuple[int, Msg] | bytes]:
        """Each whole message with its subscription's id, and each other line as it is. Garbage is a `ValueError`."""
        if self._unread:
            self._unread += data
            if len(self._unread) < self._needed:
                return
            data = bytes(self._unread)
        at = self._needed = 0
        while (start := data.find(b"\r\n", at) + 2) > 1:
            fields = data[at:start].split()
            if len(fields) < 4 or (fields[0] != b"MSG" and fields[0] != b"HMSG"):
                yield data[at:start]
                at = start
                continue
            end = start + int(fields.pop())
            if end + 2 > len(data):
                self._needed = end + 2 - at
                break
            body = start + int(fields.pop()) if fields[0] == b"HMSG" else start
            reply = fields[3].decode(errors="replace") if len(fields) > 3 else ""
            yield int(fields[2]), Msg(fields[1].decode(errors="replace"), reply, data[body:end], data[start:body])
            at = end + 2
        self._unread = bytearray(data[at:])
