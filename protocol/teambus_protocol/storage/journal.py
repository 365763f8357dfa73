"""A turn's journal: who claimed it, and each step that was finished. It is also the turn's fence.

Workers append with compare-and-set, so any later record, a successor's claim or a coordinator's close, makes the
holder's next append fail. A journal is never deleted, because an empty subject would accept a first claim again; it
expires after its turn's deadline.
"""

import itertools
import math
import time

import anyio

from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.turns import Outcome, Step, ToolStep, WorkflowStep
from teambus_protocol.storage.content import pack, unpack


class Claimed(Wire, frozen=True, tag="claimed"):
    worker: str
    message: int
    """The turn's sequence in its queue. Any other message for this turn is a spare copy."""
    alone: bool = False
    number: int = 0
    """Among its worker's claims. A write is known by its bytes, and a worker may claim one turn twice."""
    at: float = 0


class Released(Wire, frozen=True, tag="released"):
    """The holder stopped between two steps, with nothing under way."""

    worker: str


class Closed(Wire, frozen=True, tag="closed"):
    pass


class Noted(Wire, frozen=True, tag="noted"):
    """What a successor must know that is no step, such as the turn's instructions. The latest counts."""

    text: str


class Begun(Wire, frozen=True, tag="begun"):
    """Calls are about to run. Each of these stands as its call's result, unless the holder stores another."""

    steps: tuple[ToolStep | WorkflowStep, ...]


class Concluded(Wire, frozen=True, tag="concluded"):
    """An outcome that does not follow from the steps. Without this, a late copy of the turn would go on working."""

    outcome: Outcome
    steps: tuple[Step, ...] = ()
    """The last ones, which count only together with it."""


Record = Claimed | Released | Closed | Noted | Begun | Concluded | Step

_claim_numbers = itertools.count(1)


class Journal:
    def __init__(self, store: Store, key: str, number: int) -> None:
        self.store, self.key = store, key
        self._subject = store.names.journal(key, number)
        self._seq, self._ours_at = 0, -math.inf
        self._appending = anyio.Lock(fast_acquire=True)
        self.steps: list[Step] = []
        self.begun: dict[str, ToolStep] = {}
        """By call id. They join `steps` when their holder is fenced."""
        self.claims: list[Claimed] = []
        self.holder: Claimed | None = None
        """The last claim, unless it was released."""
        self.interrupted = False
        """The last claim took over from a holder that never let go."""
        self.closed = False
        self.note: str | None = None
        self.outcome: Outcome | None = None
        self.recovered_at = 0.0
        self.unreleased = 0
        """How many holders never let go."""
        self.unreleased_since_progress = 0
        """Progress is a tool that ran to its end."""

    async def claim(self, message: int, *, alone: bool) -> None:
        """Raises `Conflict` unless we have read all that the journal holds."""
        await self.append(Claimed(self.store.bus.instance, message, alone, next(_claim_numbers), time.time()))

    async def append(self, record: Record) -> None:
        """Raises `Conflict` when we are fenced."""
        data = await pack(self.store, record, self.key)
        async with self._appending:
            stream, sent = self.store.names.journals, time.monotonic()
            self._seq = await self.store.append_after(stream, self._subject, data, self._seq)
            self._take(record)
            self._ours_at = sent
            if await self.is_fenced():  # We may have been frozen or cut off while the reply was on its way.
                raise Conflict

    async def is_fenced(self) -> bool:
        """Asks the server only if the turn was last known to be ours long enough ago for a successor to have it."""
        if (now := time.monotonic()) - self._ours_at > self.store.bus.settings.lease / 5:
            if await self.store.next(self.store.names.journals, self._subject, self._seq):
                return True
            self._ours_at = now
        return False

    async def read(self) -> None:
        async for stored in self.store.scan(self.store.names.journals, self._subject, self._seq):
            try:
                self._take(await unpack(self.store, stored.data, Record))
            except Damaged:  # With a step missing, nothing after it can safely be continued.
                self._take(Closed())
            self._seq = stored.seq

    async def close(self) -> None:
        """Fences every worker, present and future, and leaves `steps` complete."""
        await self.read()
        while not self.closed:
            try:
                await self.append(Closed())
            except Conflict:
                await self.read()

    async def erase(self) -> None:
        """Leaves only the fence of a turn that has ended."""
        await self.store.append(self._subject, codec.encode(Closed()), {"Nats-Rollup": "sub"})

    def _take(self, record: Record) -> None:
        if isinstance(record, Claimed | Closed):
            self.steps += self.begun.values()
            self.begun = {}
        if isinstance(record, Claimed):
            self.claims.append(record)
            self.holder, self.interrupted = record, self.holder is not None
            self.recovered_at = record.at if self.interrupted else self.recovered_at
            self.unreleased += 1
            self.unreleased_since_progress += 1
        elif isinstance(record, Released):
            self.holder = None
            self.unreleased -= 1
            self.unreleased_since_progress -= 1
        elif isinstance(record, Closed):
            self.closed = True
        elif isinstance(record, Noted):
            self.note = record.text
        elif isinstance(record, Concluded):
            self.outcome = record.outcome
            self.steps += record.steps
        elif isinstance(record, Begun):
            self.begun |= {step.message.call_id: step for step in record.steps}
        else:
            self.steps.append(record)
            if isinstance(record, ToolStep):
                self.begun.pop(record.message.call_id, None)
            if isinstance(record, ToolStep) and not record.interrupted:
                self.unreleased_since_progress = 1
