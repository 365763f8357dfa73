"""Telling watchers what a turn is doing, as it happens."""

import asyncio
import contextlib
import time
from collections import deque

import anyio
from msgspec.structs import replace

from teambus_protocol.bus.connection import Bus
from teambus_protocol.schema import codec
from teambus_protocol.schema.events import Progress, StoredEvent
from teambus_protocol.schema.messages import ToolCall
from teambus_protocol.schema.turns import Turn
from teambus_worker.models.batches import SLACK_SECONDS, next_batch


class ProgressPublisher:
    """Publishes a worker's progress, in order, for code that cannot wait to do so itself."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._unsent: deque[tuple[str, Progress | StoredEvent]] = deque()
        """Each with its subject."""
        self._added = anyio.Event()

    def add(self, key: str, progress: Progress) -> None:
        self._unsent.append((self._bus.names.feed(key), progress))
        self._added.set()

    def announce(self, key: str, coordinator: str, news: StoredEvent) -> None:
        """The coordinator passes it on to the public subjects. One that is too large waits for its turn's end."""
        self._unsent += (self._bus.names.feed(key), news), (self._bus.names.journal_news(coordinator or "none"), news)
        self._added.set()

    async def run(self) -> None:
        while True:
            await self._added.wait()
            self._added = anyio.Event()
            await self.flush()

    async def flush(self) -> None:
        while self._unsent:
            subject, progress = self._unsent.popleft()
            if await self._bus.can_send(len(data := codec.encode(progress))):
                await self._bus.publish(subject, data)
            elif isinstance(progress, StoredEvent):
                continue
            elif half := len(progress.text) // 2:
                first = replace(progress, text=progress.text[:half])
                second = replace(progress, text=progress.text[half:], offset=progress.offset + half)
                self._unsent.extendleft([(subject, second), (subject, first)])
            elif progress.call and progress.call.arguments:
                self._unsent.appendleft((subject, replace(progress, call=replace(progress.call, arguments={}))))


class TurnProgress:
    """One attempt's progress. It is the `TextSink` that models write to.

    A reply's first text goes out at once, and the rest in batches: a message for each token would cost more than
    reading the token does.
    """

    def __init__(self, publisher: ProgressPublisher, key: str, turn: Turn, attempt: int) -> None:
        self._publisher, self._key, self._turn = publisher, key, turn
        self._loop = asyncio.get_running_loop()
        self._quiet = self._has_text = False
        self._length = 0
        """Of what has been sent of the current draft."""
        self._unstored: list[str] = []
        """That text, until its step is stored."""
        self._batch: list[str] = []
        self._batch_due = 0.0
        self._running: dict[str, Progress] = {}
        """The `tool_started` of each call that is under way, by its id."""
        self._timer: asyncio.TimerHandle | None = None
        self._blank = Progress("text", turn.task_id, turn.agent_name, turn.number, 0, attempt, final=turn.final)

    def begin_step(self, step: int, *, quiet: bool = False) -> None:
        self._blank, self._quiet = replace(self._blank, step=step), quiet or not self._turn.streams
        self._has_text = self._blank.attempt > 1  # An earlier holder may have begun this very step.
        self.reset()

    def write(self, text: str) -> None:
        if text and not self._quiet:
            self._batch.append(text)
            if self._timer:
                return
            if (wait := self._batch_due - time.monotonic()) > SLACK_SECONDS:
                self._timer = self._loop.call_later(wait, self._send_batch)
            else:
                self._send_batch()

    async def flush(self) -> None:
        self._send_batch()
        await self._publisher.flush()

    def repeat(self) -> None:
        """Sends the text so far, and the calls under way, for a watcher that came late or has missed a piece.

        The other watchers pass over what they have.
        """
        for started in self._running.values():
            self._add(started)
        if text := "".join(self._unstored):
            self._add(replace(self._blank, text=text, offset=self._length - len(text)))

    def step_stored(self) -> None:
        """From now on a watcher that comes late reads the text in the step's event."""
        self._unstored = []

    def reset(self) -> None:
        self._blank = replace(self._blank, draft=self._blank.draft + 1)
        self._length, self._unstored, self._batch, self._batch_due = 0, [], [], 0
        self._stop_timer()
        if self._has_text:
            self._has_text = False
            self._add(replace(self._blank, type="text_reset"))

    def tool_started(self, call: ToolCall) -> None:
        started = replace(self._blank, type="tool_started", call=ToolCall(call.id, call.name, call.arguments))
        self._running[call.id] = started
        self._add(started)

    def tool_ended(self, call_id: str) -> None:
        self._running.pop(call_id, None)

    def tool_progress(self, call: ToolCall | None, text: str) -> None:
        """From any thread. A thread that has outlived its call may outlive the loop too."""
        if not self._turn.guarded:
            progress = replace(self._blank, type="tool_progress", text=text, call=call and ToolCall(call.id, call.name))
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._publisher.add, self._key, progress)

    def announce(self, news: StoredEvent) -> None:
        self._publisher.announce(self._key, self._turn.coordinator, news)

    def _send_batch(self) -> None:
        self._stop_timer()
        if text := "".join(self._batch):
            self._add(replace(self._blank, text=text, offset=self._length))
            self._unstored.append(text)
            self._length += len(text)
            self._has_text, self._batch, self._batch_due = True, [], next_batch()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _add(self, progress: Progress) -> None:
        if self._turn.streams:
            self._publisher.add(self._key, progress)
