"""What a task with a limit on spending has spent so far, shared by the workers that take its turns at once.

The log learns of a model call only when its turn ends. The ledger has it at once, and goes with the journals. It also
keeps the counters of the user's quotas up to date.
"""

from msgspec.structs import replace

from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.ids import digest, new_id
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.results import NO_USAGE, Usage
from teambus_protocol.schema.spending import GIVE_A_PRICE, Cap
from teambus_protocol.schema.turns import Exhausted, Turn
from teambus_protocol.storage.quota import QuotaCounter


class Totals(Wire, frozen=True):
    spent: dict[int, Usage] = {}
    """By the thread of each team that has a limit."""
    write: str = ""
    """A write is known by its bytes."""


class Ledger:
    """As one turn sees it. Without limits it does nothing."""

    def __init__(self, store: Store, key: str, turn: Turn) -> None:
        self._store, self._key, self._turn = store, key, turn
        self._seq, self._totals = 0, Totals()
        self._caps = turn.caps
        self._quotas = [QuotaCounter(store, turn.team, cap) for cap in turn.quotas]
        self._has_unpriced = False

    async def exhausted(self, unrecorded: Usage) -> Exhausted | None:
        """Returns the limit or the quota that lets no model call begin, if any does."""
        for cap in await self.caps():
            if cause := replace(cap, spent=cap.spent + unrecorded).problem(wants_more=True):
                return Exhausted(cap.thread, cause)
        for counter in self._quotas:
            if self._has_unpriced and counter.cap.quota.cost:
                cause = f"The user has a quota on cost, and used tokens whose price is unknown. {GIVE_A_PRICE}"
                return Exhausted(counter.cap.thread, cause)
            if cause := await counter.problem(unrecorded):
                return Exhausted(counter.cap.thread, cause, "quota")
        return None

    async def caps(self) -> tuple[Cap, ...]:
        """The turn's limits, with what has been spent by now."""
        if self._caps:
            stored = await self._store.last(self._store.names.journals, self._subject())
            self._seq, self._totals = (stored.seq, codec.decode(stored.data, Totals)) if stored else (0, Totals())
            self._catch_up()
        return self._caps

    async def add(self, usage: Usage) -> None:
        for counter in self._quotas if usage != NO_USAGE else ():
            self._has_unpriced |= usage.cost is None
            await counter.add(usage)
        while self._caps and usage != NO_USAGE:
            totals = Totals(self._totals.spent | {cap.thread: cap.spent + usage for cap in self._caps}, new_id())
            stream, data = self._store.names.journals, codec.encode(totals)
            try:
                self._seq, self._totals = (
                    await self._store.append_after(stream, self._subject(), data, self._seq),
                    totals,
                )
                return self._catch_up()
            except Conflict:
                await self.caps()
        return None

    def _catch_up(self) -> None:
        """After a long wait the ledger is gone, and the turn knows better."""
        self._caps = tuple(
            replace(cap, spent=max(self._totals.spent.get(cap.thread, NO_USAGE), cap.spent, key=_amount))
            for cap in self._caps
        )

    def _subject(self) -> str:
        return self._store.names.ledger(self._key, digest(self._turn.session_key, self._turn.task_id))


def _amount(usage: Usage) -> tuple[int, float]:
    return usage.tokens, usage.cost or 0
