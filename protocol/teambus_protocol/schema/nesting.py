"""Whether the code that is running belongs to a turn, as a tool's does, and how it can tell that turn's watchers."""

from collections.abc import Callable
from contextvars import ContextVar

in_a_turn = ContextVar("in_a_turn", default=False)

report_progress: ContextVar[Callable[[str], None] | None] = ContextVar("report_progress", default=None)
"""Shows a line to whoever watches the call that is running. It may be called from any thread."""
