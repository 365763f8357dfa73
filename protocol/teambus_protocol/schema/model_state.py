"""How a model is doing."""

from typing import Literal

from msgspec import Struct

ModelStatus = Literal["up", "down", "recovering", "rate_limited", "failing"]
"""Work waits for a model that is `down`. One is `failing` if its last request failed, and nothing waits for it."""


class ModelState(Struct, frozen=True):
    """A model, as one worker finds it."""

    id: str
    state: ModelStatus
    cause: str = ""
    """Why it is down or failing."""
    failed_at: float | None = None
    """When it was last tried, if that failed. A model is only tried while there is work for it."""
