"""A turn's journal: who claimed it, each call that began, and each step that was finished. It is also the turn's fence.

Workers append with compare-and-set, so any later record, a successor's claim or a coordinator's close, makes the
holder's next append fail. An empty subject would accept a first claim again, so a journal stays until its turn is in
the session's log and its deadline has long passed.

A stream can lose its last writes, and a journal that has lost the start of a call would have it run again. So that
start also has a *witness* in the index, against which the journal can be checked.

A coordinator can also *halt* a journal. That fences nobody, but no call can start after it. It has a witness too.
"""

import itertools
import math
import time
import zlib
from collections.abc import Sequence

import anyio
import msgspec

from teambus_protocol.bus.jetstream import Conflict, Store, Stored
from teambus_protocol.bus.streams import journals_begin
from teambus_protocol.schema import codec, upgrade
from teambus_protocol.schema.calls import ANSWER, CodeCall
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.messages import Json, ToolCall, Wire
from teambus_protocol.schema.steps import FunctionStep, ModelStep, Step, ToolStep
from teambus_protocol.schema.turns import JournalEnd, Outcome
from teambus_protocol.storage.content import pack_sealed, unpack


class Claimed(Wire, frozen=True, tag="claimed"):
    worker: str
    message: int
    """The turn's sequence in its queue. Any other message for this turn is a spare copy."""
    alone: bool = False
    number: int = 0
    """Among its worker's claims. A write is known by its bytes, and a worker may claim one turn twice."""
    at: float = 0


class Released(Wire, frozen=True, tag="released"):
    """The holder has stopped in good order. Of the calls that it said were starting, it began only these."""

    worker: str
    begun: tuple[str, ...] = ()


class Closed(Wire, frozen=True, tag="closed"):
    has_lost_steps: bool = False


class Halt(Wire, frozen=True, tag="halt"):
    pass


class Noted(Wire, frozen=True, tag="noted"):
    """What a successor must know that is no step, such as the turn's instructions. The latest counts."""

    text: str


class Starting(Wire, frozen=True, tag="starting"):
    """Calls are about to run. Until a step ends one, it counts as cut off."""

    calls: tuple[CodeCall, ...]
    after: ModelStep | None = None
    """The reply that makes them, so that one write stores both."""


class Concluded(Wire, frozen=True, tag="concluded"):
    """An outcome that does not follow from the steps. Without this, a late copy of the turn would go on working."""

    outcome: Outcome
    steps: tuple[Step, ...] = ()
    """The last ones, which count only together with it."""


Record = Claimed | Released | Closed | Halt | Noted | Starting | Concluded | Step

_claim_numbers = itertools.count(1)
_HALT = codec.encode(Halt())


class TurnHalted(Exception):
    """A call may not start, since its journal has been halted."""


def journal_lifetime(deadline: float) -> float:
    """Seconds for which a record must stay to fence a turn of that length, with a margin for clocks that disagree."""
    return deadline + clock_margin(deadline)


def clock_margin(deadline: float) -> float:
    return min(max(deadline, 30), 600)


class Journal:
    def __init__(
        self, store: Store, key: str, number: int, open_calls: Sequence[ToolCall] = (), *, sealed_by: int = 0
    ) -> None:
        """`open_calls` had no result when the turn began. Only the journal of an earlier format needs them."""
        self.store, self.key, self._open_calls, self._sealed_by = store, key, open_calls, sealed_by
        self._subject, self._witness = store.names.journal(key, number), store.names.witness(key, number)
        self._seq, self._checksum, self._ours_at = 0, 0, -math.inf
        self._witness_place = 0
        """Where in the index we last saw the witness."""
        self._made_at = time.monotonic()
        self._appending = anyio.Lock(fast_acquire=True)
        self._ended: set[str] = set()
        self.steps: list[Step] = []
        self.starting: dict[str, CodeCall] = {}
        """The calls that the holder has said it would run, and has not ended, by id."""
        self.cut_off: dict[str, CodeCall] = {}
        """Those that earlier holders left so."""
        self.claims: list[Claimed] = []
        self.holder: Claimed | None = None
        """The last claim, unless it was released."""
        self.interrupted = False
        """The last claim took over from a holder that never let go."""
        self.closed = self.halted = False
        self._needs_fence = True
        """A journal with a record that cannot be read counts as closed, but only a fence stops its holder."""
        self.has_lost_steps = False
        self.note: str | None = None
        self.outcome: Outcome | None = None
        self.recovered_at = 0.0
        self.unreleased = 0
        """How many holders never let go."""
        self.unreleased_since_progress = 0
        """Progress is a tool that ran to its end."""

    def unended_calls(self) -> tuple[CodeCall, ...]:
        """The calls that may have begun under any holder, and that no step has ended."""
        return tuple((self.cut_off | self.starting).values())

    def end(self) -> JournalEnd | None:
        claims = tuple((claim.worker, claim.number) for claim in self.claims)
        return JournalEnd(self._seq, self._checksum, claims) if self._seq else None

    async def reaches(self, end: JournalEnd) -> bool:
        """Whether the store still has the record that a worker took for the last."""
        stored = await self.store.get(self.store.names.journals, end.seq)
        return stored is not None and (stored.subject, zlib.crc32(stored.data)) == (self._subject, end.checksum)

    async def claim(self, message: int, *, alone: bool, connected_at: float | None = None) -> None:
        """Raises `Conflict` unless we have read all that the journal holds.

        A first claim is made only over the connection that brought the turn. Behind a later one, the journal may be
        empty because the store has lost it.
        """
        claim = Claimed(self.store.bus.instance, message, alone, next(_claim_numbers), time.time())
        await self.append(claim, connected_at=None if self._seq else connected_at)

    async def append(self, record: Record, *, connected_at: float | None = None) -> None:
        """Raises `Conflict` when we are fenced, and `TurnHalted` for new calls that come after a halt."""
        has_words = not isinstance(record, Claimed | Released | Closed | Halt)
        data = await pack_sealed(self.store, record, self.key, self._sealed_by if has_words else 0)
        async with self._appending:
            stream, sent = self.store.names.journals, time.monotonic()
            while True:
                if self.halted and isinstance(record, Starting) and not all(map(self._was_cut_off, record.calls)):
                    raise TurnHalted
                try:
                    self._seq = await self.store.append_after(
                        stream, self._subject, data, self._seq, connected_at=connected_at
                    )
                    break
                except Conflict:
                    if not (self.holder and self._take_halt(await self.store.next(stream, self._subject, self._seq))):
                        raise
            self._take(record)
            self._checksum, self._ours_at = zlib.crc32(data), sent
            if isinstance(record, Halt) or (isinstance(record, Starting) and record.calls):
                await self._store_witness()
            if await self._is_fenced():  # We may have been frozen or cut off while the reply was on its way.
                raise Conflict

    async def _store_witness(self) -> None:
        """Never replaces that of a later record, which another process may have written while we were held up."""
        store, index, data = self.store, self.store.names.index, b"%d" % self._seq
        while True:
            try:
                self._witness_place = await store.append_after(index, self._witness, data, self._witness_place)
                return
            except Conflict:
                stored = await store.last(index, self._witness)
                if stored and int(stored.data) >= self._seq:
                    return
                self._witness_place = stored.seq if stored else 0

    async def is_fenced(self) -> bool:
        """Whether the turn has been taken over or closed, or the store has lost what we wrote of it."""
        async with self._appending:  # Or a record of our own, on its way, would look like another's.
            return await self._is_fenced()

    async def _is_fenced(self) -> bool:
        """Asks the server only if the turn was last known to be ours long enough ago for a successor to have it."""
        if (now := time.monotonic()) - self._ours_at > self.store.bus.settings.lease / 5:
            while later := await self.store.next(self.store.names.journals, self._subject, self._seq):
                if not self._take_halt(later):
                    return True
            if self.store.bus.reconnected_at > self._ours_at and (end := self.end()) and not await self.reaches(end):
                return True
            self._ours_at = now
        return False

    def _take_halt(self, later: Stored | None) -> bool:
        """Moves on over another's record if that is only a halt, and says whether it was."""
        if later is None or later.data != _HALT:
            return False
        self._seq, self._checksum, self.halted = later.seq, zlib.crc32(later.data), True
        return True

    def _was_cut_off(self, call: CodeCall) -> bool:
        return call.call_id in self.cut_off

    async def read(self) -> None:
        async for stored in self.store.scan(self.store.names.journals, self._subject, self._seq):
            try:
                for record in await self._records_in(stored.data):
                    self._take(record)
            except Damaged:  # With a step missing, nothing after it can safely be continued.
                self.closed = self.has_lost_steps = True
            self._seq, self._checksum = stored.seq, zlib.crc32(stored.data)
        if self._seq and self.store.bus.reconnected_at > self._made_at:  # The server may have lost what we know.
            last = await self.store.last(self.store.names.journals, self._subject)
            if not last or last.seq < self._seq:
                self.closed = self.has_lost_steps = True
                self._needs_fence = False  # Nothing can be appended after a record that is gone.

    async def read_and_check(self, message: int | None = None) -> None:
        """Reads it, and closes it if the store has lost any of it. `message` is the turn's sequence in its queue."""
        witness = await self.store.last(self.store.names.index, self._witness)  # First, as it is written second.
        await self.read()
        is_restored = message is not None and message <= (await journals_begin(self.store)).turns
        if is_restored or (witness and int(witness.data) > self._seq):
            self.has_lost_steps = True
            await self._append_fence()

    async def close(self) -> None:
        """Fences every worker, present and future, and leaves `steps` complete."""
        await self.read_and_check()
        await self._append_fence()

    async def halt(self) -> bool:
        """Lets no more calls start. Returns whether any worker has claimed the turn."""
        await self.read_and_check()
        while not (self.closed or self.halted):
            try:
                await self.append(Halt())
            except Conflict:
                await self.read()
        return bool(self.claims)

    async def _append_fence(self) -> None:
        while self._needs_fence:
            try:
                await self.append(Closed(self.has_lost_steps))
            except Conflict:
                await self.read()

    async def erase(self) -> None:
        """Leaves only the fence of a turn that has ended."""
        await self.store.append(self._subject, codec.encode(Closed()), {"Nats-Rollup": "sub"})

    async def _records_in(self, data: bytes) -> list[Record]:
        if codec.version_of(data) >= codec.VERSION:
            return [await unpack(self.store, data, Record)]
        old = await unpack(self.store, data, Json)
        try:
            records = upgrade.journal_record(old, msgspec.to_builtins(self._open_calls))
            return msgspec.convert(records, list[Record])
        except (msgspec.ValidationError, LookupError, TypeError) as error:
            raise Damaged(f"The journal holds a record that no teambus wrote: {error}") from None

    def _take(self, record: Record) -> None:
        match record:
            case Claimed():
                self._leave_behind(list(self.starting))
                self.claims.append(record)
                self.interrupted = self.holder is not None
                self.holder = record
                self.recovered_at = record.at if self.interrupted else self.recovered_at
                self.unreleased += 1
                self.unreleased_since_progress += 1
            case Released():
                self._leave_behind(record.begun)
                self.holder = None
                self.unreleased -= 1
                self.unreleased_since_progress -= 1
            case Closed():
                self.closed, self._needs_fence = True, False
                self.has_lost_steps |= record.has_lost_steps
            case Halt():
                self.halted = True
            case Noted():
                self.note = record.text
            case Starting():
                if record.after:
                    self._take_step(record.after)
                self.starting |= {call.call_id: call for call in record.calls if call.call_id not in self._ended}
            case Concluded():
                self.outcome = record.outcome
                self.steps += record.steps
            case _:
                self._take_step(record)

    def _take_step(self, step: Step) -> None:
        self.steps.append(step)
        if isinstance(step, ToolStep | FunctionStep):
            call_id = step.message.call_id if isinstance(step, ToolStep) else ANSWER
            self._ended.add(call_id)
            self.starting.pop(call_id, None)
            self.cut_off.pop(call_id, None)
        if isinstance(step, ToolStep) and not step.interrupted:
            self.unreleased_since_progress = 1

    def _leave_behind(self, begun: Sequence[str]) -> None:
        """The holder is gone. Those of its calls that had begun are cut off, and the others never ran."""
        self.cut_off |= {call_id: call for call_id, call in self.starting.items() if call_id in begun}
        self.starting = {}
