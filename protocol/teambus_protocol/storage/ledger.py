"""What a task with a limit on spending has spent so far, shared by the workers that take its turns at once.

The log learns of a model call only when its turn ends. The ledger has it at once, and goes with the journals.
"""

from msgspec.structs import replace

from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.ids import digest, new_id
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.results import NO_USAGE, Usage
from teambus_protocol.schema.spending import Cap
from teambus_protocol.schema.turns import Turn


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

    async def caps(self) -> tuple[Cap, ...]:
        """The turn's limits, with what has been spent by now."""
        if self._caps:
            stored = await self._store.last(self._store.names.journals, self._subject())
            self._seq, self._totals = (stored.seq, codec.decode(stored.data, Totals)) if stored else (0, Totals())
            self._catch_up()
        return self._caps

    async def add(self, usage: Usage) -> None:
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
    return usage.input_tokens + usage.output_tokens, usage.cost or 0
