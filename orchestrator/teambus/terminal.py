"""Showing a task in a terminal. All that others wrote passes through `printable` on its way here."""

import contextlib
import sys
from collections.abc import AsyncGenerator, Iterator
from typing import TYPE_CHECKING

from teambus_protocol.schema.events import Event
from teambus_protocol.schema.results import Result
from teambus_protocol.schema.text import json_text, one_line, printable

if TYPE_CHECKING:
    from rich.console import RenderableType


async def show(events: AsyncGenerator[Event, None]) -> Result:
    """Shows the work on stderr as it happens."""
    results: list[Result] = []
    with contextlib.closing(new_view()) as view:
        async with contextlib.aclosing(events):
            async for event in events:
                view.take(event)
                results += filter(None, [event.result])
    return results[0]


def new_view() -> "PlainView":
    return LiveView() if sys.stderr.isatty() and sys.stdout.isatty() else PlainView()


def print_answer(result: Result) -> None:
    print(printable(result.content), flush=True)


def print_warnings(result: Result) -> None:
    for warning in result.warnings:
        print(printable(f"Warning ({warning.code}): {warning.message}"), file=sys.stderr, flush=True)


def dollars(cost: float | None) -> str:
    return "" if cost is None else f"${cost:.{4 if cost >= 0.001 else 6}f}"


def describe(event: Event) -> str | None:
    """One line on the event, if it is worth one."""
    who = one_line("/".join([*event.path, event.agent_name or event.from_agent or ""]))
    match event.type:
        case "transfer" | "agent_changed":
            return f"{who} → {one_line(event.to_agent or '')}"
        case "delegation":
            request = f": {one_line(event.content)}" if event.content else ""
            return f"{who} → {one_line(event.to_agent or '')}{request}"
        case "member_response":
            return f"{who} failed: {one_line(event.error.message, 200)}" if event.error else f"{who} answered"
        case "tool_started" | "tool_call":
            return f"{who}: {call_text(event)}"
        case "tool_progress":
            return f"{who}: {one_line(event.text or '', 200)}"
        case "reasoning":
            return f"{who} plans: {one_line(event.content or '')}"
        case "approval_requested":
            return f"{who} needs approval {event.approval_id} for {call_text(event)}"
        case "task_joined":
            return f"A message joined the task: {one_line(event.content)}" if event.content else None
        case "model_call" if event.reason == "summary":
            return f"{who} {'could not summarise' if event.failed else 'summarised'} earlier tasks"
        case "approval_decided" if event.withdrawn:
            return f"{one_line(event.tool or '')} no longer needs approval, and was not run"
        case "approval_decided":
            by = f" by {one_line(event.by)}" if event.by else ""
            changed = "" if event.arguments is None else f", as {call_text(event)}"
            return f"{one_line(event.tool or '')} was {'approved' if event.approved else 'denied'}{by}{changed}"
        case "question_asked":
            return f"{who} asks, as question {event.question_id}: {one_line(event.content or '', 500)}"
        case "answer_refused":
            return f"The answer was not taken. {one_line(event.reason or '', 300)}"
        case "question_answered":
            return f"{who} was answered: {one_line(event.content or '')}"
        case "sleep_started":
            return f"{one_line(event.tool or '')}: sleeping for {(event.until or 0) - event.at:.0f} s"
        case "signal_awaited":
            return f"{one_line(event.tool or '')}: waiting for the signal"
        case "signal_received":
            return f"{one_line(event.tool or '')}: signal received"
        case "clean_up_started":
            return "The workflow cleans up"
        case "recovery":
            return f"{who} went on after a crash"
        case "waiting":
            return f"Waiting for {one_line(event.reason or '', 300)}"
    return None


def call_text(event: Event, width: int = 120) -> str:
    arguments = (f"{name}={json_text(value)}" for name, value in (event.arguments or {}).items())
    return one_line(f"{event.tool}({', '.join(arguments)})", width)


class PlainView:
    def __init__(self) -> None:
        self._calls_shown: set[str] = set()

    def take(self, event: Event) -> None:
        # A call is told of live when it starts, and again when its result is stored.
        if (line := describe(event)) and (event.text or event.call_id not in self._calls_shown):
            self._calls_shown.update(filter(None, [event.call_id]))
            self._print(line)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        yield

    def close(self) -> None:
        pass

    def _print(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)


class LiveView(PlainView):
    """Below the lines so far, each agent that is at work, with the end of what it is writing."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        super().__init__()
        self._working: dict[int | None, tuple[str, str]] = {}
        self._console, self._spinner = Console(stderr=True), Spinner("dots", style="cyan")
        self._live = Live(console=self._console, get_renderable=self._render, transient=True, refresh_per_second=15)
        self._live.start()

    def take(self, event: Event) -> None:
        super().take(event)
        name, text = self._working.get(event.turn, (event.agent_name or "", ""))
        if event.type in ("turn_started", "text", "text_reset", "tool_started"):
            self._working[event.turn] = name, (text + (event.text or ""))[-8000:] if event.type == "text" else ""
        elif event.type == "turn_finished":
            self._working.pop(event.turn, None)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._live.stop()
        yield
        self._live.start()

    def close(self) -> None:
        self._live.stop()

    def _print(self, line: str) -> None:
        self._console.print(line, style="dim", markup=False, highlight=False, emoji=False)

    def _render(self) -> "RenderableType":
        from rich.console import Group
        from rich.text import Text

        working, rows = list(self._working.values()), []
        room = max((self._console.height - 2) // max(len(working), 1) - 1, 0)
        mark = self._spinner.render(self._console.get_time())
        for name, text in working:
            rows.append(Text.assemble(mark if isinstance(mark, Text) else "", " ", (one_line(name), "bold cyan")))
            if text and room:
                rows += list(Text(printable(text)).wrap(self._console, self._console.width))[-room:]
        return Group(*rows)
