"""How a model is doing."""

from typing import Literal

from msgspec import Struct

ModelStatus = Literal["up", "down", "recovering", "rate_limited"]


class ModelState(Struct, frozen=True):
    """A model, as one worker finds it."""

    id: str
    state: ModelStatus
    cause: str = ""
    """Why it is down."""
