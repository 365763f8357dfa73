"""Telling watchers what a turn is doing, as it happens."""

import asyncio

from msgspec.structs import replace

from teambus_protocol import codec
from teambus_protocol.bus import Bus
from teambus_protocol.messages import ToolCall
from teambus_protocol.turns import Progress, Turn


class Announcer:
    """Publishes a worker's progress. Text that is written before it next gets to run goes out as one message."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._waiting: dict[str, list[Progress]] = {}

    def add(self, key: str, progress: Progress) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._publish_all)
        waiting = self._waiting.setdefault(key, [])
        if waiting and waiting[-1].type == progress.type == "text" and waiting[-1].turn == progress.turn:
            progress = replace(progress, text=waiting.pop().text + progress.text)
        waiting.append(progress)

    def _publish_all(self) -> None:
        batch, self._waiting = self._waiting, {}
        for key, waiting in batch.items() if self._bus.connected else ():
            for progress in waiting:
                self._publish(key, progress)

    def _publish(self, key: str, progress: Progress) -> None:
        data = codec.encode(progress)
        if len(data) <= self._bus.max_payload:
            self._bus.publish(self._bus.names.feed(key), data)
        elif half := len(progress.text) // 2:
            self._publish(key, replace(progress, text=progress.text[:half]))
            self._publish(key, replace(progress, text=progress.text[half:]))
        elif progress.call and progress.call.arguments:
            self._publish(key, replace(progress, call=ToolCall(progress.call.id, progress.call.name)))


class TurnProgress:
    """One attempt's progress. It is the `TextSink` that models write to."""

    def __init__(self, announcer: Announcer, key: str, turn: Turn, attempt: int) -> None:
        self._announcer, self._key, self._streams = announcer, key, turn.streams
        self._quiet = False
        self._blank = Progress(
            type="text",
            task_id=turn.task_id,
            agent_name=turn.agent_name,
            turn=turn.number,
            step=0,
            attempt=attempt,
            final=turn.final,
        )

    def begin_step(self, step: int, *, quiet: bool = False) -> None:
        self._blank, self._quiet = replace(self._blank, step=step), quiet
        if self._blank.attempt > 1:  # An earlier holder may have begun this very step.
            self.reset()

    def write(self, text: str) -> None:
        if text and not self._quiet:
            self._add(replace(self._blank, text=text))

    def reset(self) -> None:
        self._add(replace(self._blank, type="text_reset"))

    def tool_started(self, call: ToolCall) -> None:
        self._add(replace(self._blank, type="tool_started", call=ToolCall(call.id, call.name, call.arguments)))

    def _add(self, progress: Progress) -> None:
        if self._streams:
            self._announcer.add(self._key, progress)
