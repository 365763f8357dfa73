"""Whether the code that is running belongs to a turn, as a tool's does."""

from contextvars import ContextVar

in_a_turn = ContextVar("in_a_turn", default=False)
