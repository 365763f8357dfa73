"""How far each trigger has got, and which notices keep failing. Neither holds any of a user's words."""

import contextlib
import time
from collections.abc import Callable

from msgspec.structs import replace

from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema import codec
from teambus_protocol.schema.ids import new_call_id
from teambus_protocol.schema.messages import Wire

TASKS_AT_WORK = 64
"""No more messages are taken while so many of a subscription's tasks are queued or running."""


class Position(Wire, frozen=True, kw_only=True):
    name: str
    definition: str
    """The digest of the trigger as the latest release has it. A replica that has another leaves it alone."""
    since: float
    """All ticks or messages up to this time are dealt with."""
    last_task: str | None = None
    passed_over: int = 0
    """Ticks that were skipped, or messages that were set aside."""
    moved_at: float = 0
    write: str = ""
    """A write is known by its bytes."""


class SchedulePosition(Position, frozen=True, kw_only=True, tag="schedule"):
    cron: str
    timezone: str
    is_submitted: bool = True
    """False from the choice to run a tick until its task is stored."""


class SubscriptionPosition(Position, frozen=True, kw_only=True, tag="subscription"):
    subject: str
    stream: str
    is_work_queue: bool = False
    consumer: str
    former_consumers: tuple[tuple[str, str], ...] = ()
    """Each as its stream and its name. They are still to be deleted."""
    last_message: tuple[int, float] | None = None
    """Its sequence in the stream, and when it was stored there."""
    open_tasks: tuple[str, ...] = ()
    """Those that the team may still be working on."""

    def has_passed(self, seq: int, stored_at: float) -> bool:
        """Neither alone can tell: a stream may use a sequence again, and a clock may be set back."""
        return self.last_message is not None and seq <= self.last_message[0] and stored_at <= self.last_message[1]


AnyPosition = SchedulePosition | SubscriptionPosition


class Positions:
    """Those of one team's triggers."""

    def __init__(self, store: Store, team: str) -> None:
        self._store, self._names, self.team = store, store.names, team

    async def get(self, name: str) -> AnyPosition | None:
        return (await self._read(name))[1]

    async def all(self) -> list[AnyPosition]:
        scan = self._store.scan(self._names.registry, self._names.position(self.team, None))
        return [_decoded(stored.data) async for stored in scan]

    async def change(self, name: str, change: Callable[[AnyPosition | None], AnyPosition | None]) -> None:
        """`change` may be called again with what it has itself made. If it returns None, nothing is stored."""
        while True:
            seq, before = await self._read(name)
            if (after := change(before)) in (None, before):
                return
            assert after
            data = codec.encode(replace(after, moved_at=time.time(), write=new_call_id()))
            with contextlib.suppress(Conflict):
                await self._store.append_after(self._names.registry, self._names.position(self.team, name), data, seq)
                return

    async def move(self, before: AnyPosition, after: AnyPosition) -> None:
        """Does nothing if another replica, or a release, has changed it first."""
        await self.change(before.name, lambda stored: after if stored == before else None)

    async def remove(self, name: str) -> None:
        await self._store.purge(self._names.registry, self._names.position(self.team, name))

    async def _read(self, name: str) -> tuple[int, AnyPosition | None]:
        stored = await self._store.last(self._names.registry, self._names.position(self.team, name))
        return (stored.seq, _decoded(stored.data)) if stored else (0, None)


def _decoded(data: bytes) -> AnyPosition:
    position: AnyPosition = codec.decode(data, AnyPosition)  # type: ignore[arg-type]
    return position


class NoticeFailure(Wire, frozen=True):
    record: int
    """Its task's."""
    attempts: int
    cause: str
    """It names an exception only by its type, since its text may quote the result."""


class NoticeFailures:
    def __init__(self, store: Store, team: str) -> None:
        self._store, self._names, self._team = store, store.names, team

    async def put(self, failure: NoticeFailure) -> None:
        await self._store.append(self._names.failing_notice(self._team, failure.record), codec.encode(failure))

    async def attempts_for(self, record: int) -> int:
        """How many calls have failed for that task."""
        stored = await self._store.last(self._names.index, self._names.failing_notice(self._team, record))
        return codec.decode(stored.data, NoticeFailure).attempts if stored else 0

    async def remove(self, record: int | str = ALL) -> None:
        await self._store.purge(self._names.index, self._names.failing_notice(self._team, record))

    async def count(self) -> int:
        return len(await self._store.subjects(self._names.index, self._names.failing_notice(self._team, ALL)))

    async def example(self) -> NoticeFailure | None:
        stored = await self._store.next(self._names.index, self._names.failing_notice(self._team, ALL), 0)
        return codec.decode(stored.data, NoticeFailure) if stored else None
