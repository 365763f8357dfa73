"""JetStream as a store: appending with compare-and-set, reading by subject, and riding out outages."""

import math
import time
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Any

import anyio
import msgspec

from teambus_protocol.bus.connection import Bus, Headers, NobodyListens, NoReply
from teambus_protocol.schema.errors import BusUnavailable, StoreFull
from teambus_protocol.schema.messages import Json
from teambus_protocol.telemetry.logs import log

CLIENT_PATIENCE = 30.0
MAKE_ROOM = "Delete sessions, or give JetStream more room (TEAMBUS_STORAGE, max_file_store, or disk)"
_WINDOW = 128
_BATCH_BYTES = 32 * 1024 * 1024  # The server hangs up on a client that has twice this waiting for it.
_LEAKY_MARK = 0.95

# JetStream's error codes.
_WRONG_LAST_SEQUENCE = 10071
_WRITE_IN_FLIGHT = 10164  # A cluster cannot compare yet, as it is still storing a write to that subject.
_NO_STREAM = 10059
_ABSENT = {10014, 10037, 10043, 10057, _NO_STREAM}  # No such consumer, message, sequence or stream.
_FULL = {10002, 10023, 10028, 10047}
_STORE_FAILED = 10077
_OVER_LIMIT = {10026, 10027, 10122}  # Too many consumers or streams, or too large a stream.
OLDEST_TO_READ_NEW_STREAMS = (2, 9, 15)
"""Earlier servers show a stream before it has its store, and crash if it is read in that moment."""
_NOT_YET = "0001-"


class Conflict(Exception):
    """Someone else appended to the subject first."""


class Reconnected(Exception):
    """The request was meant for an earlier connection."""


class Rejected(BusUnavailable):
    """The server understood, and said no."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Stored(msgspec.Struct, frozen=True, gc=False):
    subject: str
    seq: int
    data: bytes = b""
    time: str = ""
    """When the server stored it, in RFC 3339 if it was read, and in nanoseconds if a queue delivered it."""

    @property
    def stored_at(self) -> float:
        return datetime.fromisoformat(self.time).timestamp()


class _Problem(msgspec.Struct):
    code: int = 0
    err_code: int = 0
    description: str = ""


class ApiReply(msgspec.Struct, gc=False):
    """The fields that we read of any reply from JetStream."""

    error: _Problem | None = None
    seq: int = 0
    message: Stored | None = None
    config: Json = {}
    created: str = ""
    state: Json = {}
    cluster: Json = {}
    consumers: Any = None
    """Their names, or for an account their number."""
    streams: Any = 0
    """Likewise."""
    total: int = 0
    limits: Json = {}
    tiers: Json = {}
    num_pending: int = 0
    num_ack_pending: int = 0
    delivered: Json = {}

    @property
    def is_being_created(self) -> bool:
        return self.created.startswith(_NOT_YET)


_decode_reply = msgspec.json.Decoder(ApiReply).decode


class Store:
    """Each call is repeated until it is answered: by a client for a while, by a serving process forever."""

    def __init__(self, bus: Bus, patience: float = math.inf) -> None:
        self.bus = bus
        self.names = bus.names
        self._patience = patience

    async def append(
        self, subject: str, data: bytes, headers: Headers = None, *, connected_at: float | None = None
    ) -> int:
        """Stores the message at least once. Raises `Reconnected` if that needs a connection after `connected_at`."""
        [reply], _ = await self._ask(subject, [data], headers, connected_at)
        _raise_if_error(reply)
        return reply.seq

    async def append_after(
        self, stream: str, subject: str, data: bytes, expected: int, *, connected_at: float | None = None
    ) -> int:
        """Stores the message exactly once if `expected` is the subject's last sequence, or raises `Conflict`.

        With `connected_at` it is sent over no later connection, behind which the store may have lost writes.

        No two writes may have the same bytes, even from one process: by them we know a write whose reply was lost. A
        message id would not do, because on NATS 2.9.10 a repeated id lets a stale write pass.
        """
        headers = {"Nats-Expected-Last-Subject-Sequence": str(expected)}
        try:
            [reply], may_be_stored = await self._ask(subject, [data], headers, connected_at)
        except Reconnected:
            may_be_stored = True
        else:
            if not reply.error or reply.error.err_code != _WRONG_LAST_SEQUENCE:
                _raise_if_error(reply)
                return reply.seq
        if may_be_stored and (winner := await self.next(stream, subject, expected)) and winner.data == data:
            return winner.seq
        raise Conflict

    # Reads go to the stream's leader. A direct get is quicker, but a stale follower may answer it.

    async def get(self, stream: str, seq: int) -> Stored | None:
        return await self._read(stream, {"seq": seq})

    async def get_many(self, stream: str, seqs: Sequence[int]) -> list[Stored | None]:
        return await self._read_many(stream, [b'{"seq":%d}' % seq for seq in seqs])

    async def last_many(self, stream: str, subjects: Sequence[str]) -> list[Stored | None]:
        return await self._read_many(stream, [msgspec.json.encode({"last_by_subj": each}) for each in subjects])

    async def last(self, stream: str, subject: str) -> Stored | None:
        return await self._read(stream, {"last_by_subj": subject})

    async def next(self, stream: str, subject: str, after: int) -> Stored | None:
        return await self._read(stream, {"seq": after + 1, "next_by_subj": subject})

    async def scan(self, stream: str, subject: str, after: int = 0, until: float = math.inf) -> AsyncIterator[Stored]:
        while after < until and (stored := await self.next(stream, subject, after)) and stored.seq <= until:
            yield stored
            after = stored.seq

    async def scan_backwards(self, stream: str, subject: str, before: int | None = None) -> AsyncIterator[Stored]:
        """Newest first. JetStream reads only forwards, so this reads windows, wider where they are sparse."""
        info = await self.info(stream)
        until, width, widest = before - 1 if before else info.state["last_seq"], _WINDOW, math.inf
        while until >= max(info.state["first_seq"], 1):
            after, window = max(until - width, 0), list[Stored]()
            async for stored in self.scan(stream, subject, after, until):
                window.append(stored)
                if len(window) > _WINDOW:  # It has reached over a gap into a crowd, whose end is found by halving.
                    width = widest = max(width // 2, _WINDOW)
                    break
            else:
                for stored in reversed(window):
                    yield stored
                until, widest = after, math.inf if window else widest
                if len(window) < _WINDOW // 2 and width < widest:
                    width *= 2

    async def subjects(self, stream: str, pattern: str) -> list[str]:
        """Those that match it and hold a message."""
        found: list[str] = []
        while reply := await self.api(f"STREAM.INFO.{stream}", {"subjects_filter": pattern, "offset": len(found)}):
            found += (page := reply.state.get("subjects") or ())
            if not page or len(found) >= reply.total:
                break
        return found

    async def delete(self, stream: str, seq: int, *, overwrite: bool = False) -> None:
        """With `overwrite`, the server also wipes it from its files."""
        await self.api(f"STREAM.MSG.DELETE.{stream}", {"seq": seq, "no_erase": not overwrite})

    async def wipe(self, stream: str, subject: str, before: float = math.inf) -> None:
        """Deletes those messages, and has the server overwrite them in its files. A purge would leave them there."""
        async for stored in self.scan(stream, subject, until=before - 1):
            await self.delete(stream, stored.seq, overwrite=True)

    async def purge(self, stream: str, subject: str, before: int = 0) -> None:
        await self.api(f"STREAM.PURGE.{stream}", {"filter": subject, "seq": before})

    async def purge_older(self, stream: str, subject: str, cutoff: float) -> None:
        """Removes the messages that were stored before that time. JetStream knows only sequences, so this bisects."""
        if not (old := await self.next(stream, subject, 0)) or old.stored_at >= cutoff:
            return
        last_old, first_new = old.seq, (await self.info(stream)).state["last_seq"] + 1
        while first_new - last_old > 1:
            middle = (last_old + first_new) // 2
            found = await self.next(stream, subject, middle - 1)
            if found and found.seq < first_new and found.stored_at < cutoff:
                last_old = found.seq
            else:
                first_new = middle
        await self.purge(stream, subject, last_old + 1)

    async def delete_consumers(self, stream: str, names: Sequence[str]) -> None:
        for name in names:
            await self.api(f"CONSUMER.DELETE.{stream}.{name}")

    async def info(self, stream: str) -> ApiReply:
        """Of a stream that does not exist, as if it were empty."""
        return await self.api(f"STREAM.INFO.{stream}") or ApiReply(state={"first_seq": 0, "last_seq": 0})

    async def api(self, operation: str, body: Json | None = None) -> ApiReply | None:
        """Calls JetStream's API. None means that what the call names does not exist."""
        [reply], _ = await self._ask(f"{self.bus.api}.{operation}", [msgspec.json.encode(body) if body else b""])
        return reply if _exists(reply) else None

    async def _read(self, stream: str, query: Json) -> Stored | None:
        [stored] = await self._read_many(stream, [msgspec.json.encode(query)])
        return stored

    async def _read_many(self, stream: str, queries: list[bytes]) -> list[Stored | None]:
        found: list[Stored | None] = []
        if queries and not await self._is_safe_to_read(stream):
            return [None] * len(queries)
        for start in range(0, len(queries), size := max(_BATCH_BYTES // self.bus.servers_max_payload, 1)):
            replies, _ = await self._ask(f"{self.bus.api}.STREAM.MSG.GET.{stream}", queries[start : start + size])
            found += (reply.message if _exists(reply) else None for reply in replies)
            if replies[-1].error and replies[-1].error.err_code == _NO_STREAM:
                self.bus.readable_streams.discard(stream)
        return found

    async def _is_safe_to_read(self, stream: str) -> bool:
        """False only for a stream that does not exist yet, and so is empty."""
        if stream in self.bus.readable_streams or self.bus.server_version >= OLDEST_TO_READ_NEW_STREAMS:
            return True
        info = await self.api(f"STREAM.INFO.{stream}")
        if info is None or info.is_being_created:
            return False
        self.bus.readable_streams.add(stream)
        return True

    async def _ask(
        self, subject: str, bodies: list[bytes], headers: Headers = None, connected_at: float | None = None
    ) -> tuple[list[ApiReply], bool]:
        """The replies, and whether the requests were sent more than once."""
        attempt, started = 0, time.monotonic()
        while True:
            if connected_at not in (None, self.bus.reconnected_at):
                raise Reconnected
            try:
                replies = await self._try(subject, bodies, min(1 + attempt, 4), headers)
                problem = next((reply.error for reply in replies if reply.error and _is_temporary(reply.error)), None)
                if problem is None:
                    return replies, attempt > 0
                if _is_full(problem) and self._patience < math.inf:
                    raise StoreFull(
                        f"The bus's store is full ({problem.description}), so this was not accepted. "
                        f"{MAKE_ROOM}, then try again."
                    )
                cause = problem.description
            except NobodyListens:
                cause = "JetStream is not enabled there, or has no leader"
            except NoReply:
                cause = "no reply" if self.bus.connected else "disconnected"
            if time.monotonic() - started > self._patience:
                silence = f"The bus did not answer for {self._patience:g} s ({cause})."
                raise BusUnavailable(f"{silence} Run `teambus doctor`.")
            attempt += 1
            if attempt % 30 == 5:
                log().warning("waiting for the bus", cause=cause, subject=subject)
            await anyio.sleep(min(0.02 * 2 ** min(attempt, 6), 0.5))

    async def _try(self, subject: str, bodies: list[bytes], seconds: float, headers: Headers) -> list[ApiReply]:
        bus = self.bus
        if not (stream := next((name for prefix, name in bus.leaky_streams if subject.startswith(prefix)), None)):
            return [_decode_reply(answer) for answer in await bus.request_many(subject, bodies, seconds, headers)]
        async with bus.leaky_write:  # One at a time, so that the margin need only hold a write of each process.
            info = await self.info(stream)
            if 0 < info.config.get("max_bytes", 0) * _LEAKY_MARK < info.state.get("bytes", 0) + len(bodies[0]):
                return [
                    ApiReply(error=_Problem(code=503, err_code=_STORE_FAILED, description="maximum bytes exceeded"))
                ]
            return [_decode_reply(await bus.request(subject, bodies[0], seconds, headers))]


def _is_temporary(problem: _Problem) -> bool:
    return problem.code == 503 or problem.err_code == _WRITE_IN_FLIGHT or _is_full(problem)


def _is_full(problem: _Problem) -> bool:
    no_room = "maximum" in problem.description or "no space" in problem.description
    return problem.err_code in _FULL or (problem.err_code == _STORE_FAILED and no_room)


def _exists(reply: ApiReply) -> bool:
    if reply.error and reply.error.err_code in _ABSENT:
        return False
    _raise_if_error(reply)
    return True


def _raise_if_error(reply: ApiReply) -> None:
    if reply.error:
        remedy = " `teambus doctor` shows the account's limits." if reply.error.err_code in _OVER_LIMIT else ""
        raise Rejected(f"The bus refused a request: {reply.error.description}.{remedy}", reply.error.err_code)
