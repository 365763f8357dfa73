"""What all the workers of a namespace know of one model. It is kept for an hour after it was last written."""

from collections.abc import Callable

from msgspec.structs import replace

from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.ids import new_id
from teambus_protocol.schema.messages import Wire


class Schedule(Wire, frozen=True):
    """A rate budget, as the times of day until which it is spent."""

    requests_until: float = 0
    tokens_until: float = 0
    paused_until: float = 0
    """The server has asked everyone to wait."""
    write: str = ""
    """A write is known by its bytes."""


class ModelFacts:
    def __init__(self, store: Store, model: str) -> None:
        self._store, self._stream = store, store.names.models
        self._answered, self._budget = store.names.model(model, "answered"), store.names.model(model, "budget")
        self._seen = 0, Schedule()

    async def has_answered(self) -> bool:
        return await self._store.last(self._stream, self._answered) is not None

    async def note_answer(self) -> None:
        await self._store.append(self._answered, b"")

    async def schedule(self) -> Schedule:
        stored = await self._store.last(self._stream, self._budget)
        self._seen = (stored.seq, codec.decode(stored.data, Schedule)) if stored else (0, Schedule())
        return self._seen[1]

    async def change_schedule(self, change: Callable[[Schedule], Schedule]) -> Schedule:
        """Returns it as it was before the change."""
        while True:
            seq, before = self._seen
            after = replace(change(before), write=new_id())
            try:
                self._seen = await self._store.append_after(self._stream, self._budget, codec.encode(after), seq), after
                return before
            except Conflict:
                await self.schedule()
