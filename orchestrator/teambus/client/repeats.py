"""Running one task for a request that its caller repeats, whichever server each attempt reaches.

A request is known by a fingerprint that all its attempts share. Each request has a note on the bus, which leads to its
task and says what became of its latest attempt. Notes hold no text, and expire an hour after they were last written.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Coroutine
from typing import Any, Literal

import anyio
from msgspec.structs import replace

from teambus.cached_read import CachedRead
from teambus.client.handle import TaskHandle
from teambus.client.link import Link
from teambus_protocol.bus.jetstream import MAKE_ROOM, Conflict
from teambus_protocol.bus.names import ALL
from teambus_protocol.bus.sizes import ACCEPT_BELOW, room_below
from teambus_protocol.bus.streams import MODELS_KEPT_SECONDS
from teambus_protocol.schema import codec
from teambus_protocol.schema.errors import InvalidInput, NotFound, StoreFull, TeambusError
from teambus_protocol.schema.ids import new_id
from teambus_protocol.schema.messages import Wire
from teambus_protocol.telemetry.logs import log

RENEW_SECONDS = MODELS_KEPT_SECONDS / 4
CLOSE_SECONDS = 5.0
"""How long a server that stops waits for the bus, beyond the grace."""


class UnclearRepeat(InvalidInput):
    """A repeat cannot be matched with one request that it may go on with. Nothing was run for it."""


class Note(Wire, frozen=True):
    request_id: str
    task_id: str
    question_id: str | None = None
    """The question that the request answers, if it makes no task of its own."""
    state: Literal["held", "left", "answered"] = "held"
    has_task: bool = False
    """Its task is known to have been stored."""
    at: float = 0
    write: str = ""
    """A write is known by its bytes."""


class OpenRequest:
    """One attempt at a request. `id` is the same for all of them, and is the id to give its task."""

    def __init__(self, link: Link, fingerprint: str, note: Note) -> None:
        self.id = note.request_id
        self.answered = False
        """Set this once the caller has been sent the task's outcome."""
        self._link = link
        self._fingerprint = fingerprint
        self._note = note
        self._seq = 0
        self._storing: asyncio.Future[TaskHandle] | None = None

    @property
    def question(self) -> tuple[str, str] | None:
        """The ids of the question that the request answers and of its task, if an attempt has chosen one."""
        return (self._note.question_id, self._note.task_id) if self._note.question_id else None

    async def choose_question(self, question_id: str, task_id: str) -> None:
        """Records that the request is the answer to this question, so that a repeat answers no other."""
        self._note = replace(self._note, question_id=question_id, task_id=task_id)
        await self._take_over()

    async def start(self, storing: Coroutine[Any, Any, TaskHandle]) -> TaskHandle:
        """Runs what stores the request's task or answer, to its end even if the caller leaves meanwhile."""
        self._storing = asyncio.ensure_future(storing)
        return await asyncio.shield(self._storing)

    async def _take_over(self) -> None:
        """Writes the note, so that no earlier attempt can change it or cancel the task."""
        store = await self._link.store()
        self._seq = await store.append(store.names.request(self._fingerprint, self.id), self._encoded("held"))

    async def _update(self, state: Literal["held", "left", "answered"]) -> bool:
        """Writes the note unless a later attempt has taken the request over, and returns whether it did."""
        store = await self._link.store()
        subject = store.names.request(self._fingerprint, self.id)
        try:
            self._seq = await store.append_after(store.names.models, subject, self._encoded(state), self._seq)
        except Conflict:
            return False
        return True

    def _encoded(self, state: Literal["held", "left", "answered"]) -> bytes:
        return codec.encode(replace(self._note, state=state, at=time.time(), write=new_id()))

    async def _look_after(self, ended: anyio.Event, grace: float) -> None:
        """Keeps the note while the attempt lasts, records its end, and cancels the task if no repeat comes for it."""
        while not ended.is_set():
            with anyio.move_on_after(RENEW_SECONDS) as timer:
                await ended.wait()
            if timer.cancelled_caught:
                with contextlib.suppress(TeambusError):  # There are more tries before it expires.
                    await self._update("held")
        if self._storing:
            with contextlib.suppress(TeambusError):
                await self._storing
                self._note = replace(self._note, has_task=True)
        if self.answered:
            await self._update("answered")
        elif await self._update("left"):
            await anyio.sleep(grace)
            store = await self._link.store()
            if await store.get(store.names.models, self._seq):  # A repeat's note would have replaced it.
                with contextlib.suppress(NotFound):
                    await TaskHandle(self._link, self._note.task_id).cancel()


class OpenRequests:
    """The requests that one server holds. A caller who leaves has `grace` seconds to come back, to any server."""

    def __init__(self, link: Link, grace: float) -> None:
        self._link = link
        self._grace = grace
        self._room = CachedRead(self._read_room)
        self._chores: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def hold(self, fingerprint: str, *, is_repeat: bool) -> AsyncIterator[OpenRequest]:
        """Opens a request, or goes on with the one that a repeat matches. Raises `UnclearRepeat` if that is in doubt.

        If the block ends before the request is `answered`, its task is cancelled after the grace.
        """
        note = await self._match(fingerprint) if is_repeat else None
        if note is None:
            if await self._room.get() <= 0:
                raise StoreFull(f"The bus's store is full, so this was not accepted. {MAKE_ROOM}, then try again.")
            request_id = new_id()
            note = Note(request_id, task_id=request_id)
        request = OpenRequest(self._link, fingerprint, note)
        await request._take_over()
        ended = anyio.Event()
        chore = asyncio.create_task(self._look_after(request, ended))
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)
        try:
            yield request
        finally:
            ended.set()

    async def close(self) -> None:
        """Waits out the grace of the callers who have left, so that their tasks are taken over or cancelled."""
        if self._chores:
            await asyncio.wait(self._chores, timeout=self._grace + CLOSE_SECONDS)

    async def _match(self, fingerprint: str) -> Note | None:
        """Returns the note of the request that a repeat goes on with, or None if no attempt has reached the bus."""
        store = await self._link.store()
        subjects = await store.subjects(store.names.models, store.names.request(fingerprint, ALL))
        stored = await store.last_many(store.names.models, subjects)
        notes: list[Note] = [codec.decode(each.data, Note) for each in stored if each]
        unanswered = [note for note in notes if note.state != "answered"]
        # One whose grace is over counts only if there is no other, or it would spoil its like for an hour.
        awaited = [note for note in unanswered if note.state == "held" or time.time() < note.at + self._grace]
        matches = awaited or unanswered
        if len(matches) > 1:
            raise _unclear(f"{len(matches)} requests like it are unanswered", matches)
        if not matches:
            if ran := [note for note in notes if note.has_task]:
                raise _unclear("a request like it has been answered", ran)  # That answer may have been lost.
            return None
        if matches[0].has_task:
            try:
                await TaskHandle(self._link, matches[0].task_id)
            except NotFound:
                raise _unclear("the session of the request like it has been deleted", matches) from None
        return matches[0]

    async def _look_after(self, request: OpenRequest, ended: anyio.Event) -> None:
        try:
            await request._look_after(ended, self._grace)
        except TeambusError as error:
            log().warning("could not record how a request ended", request=request.id, error=str(error))

    async def _read_room(self) -> float:
        store = await self._link.store()
        return await room_below(store, ACCEPT_BELOW, [store.names.models])


def _unclear(cause: str, notes: list[Note]) -> UnclearRepeat:
    latest = sorted(notes, key=lambda note: note.at, reverse=True)[:5]
    return UnclearRepeat(
        f"This request is a repeat, and {cause}, so it was not run again. "
        f"Its work may have been done by task {' or '.join(note.task_id for note in latest)}."
    )
