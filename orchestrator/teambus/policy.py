"""What a team may be asked, and what it may say."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from teambus_protocol.errors import InvalidInput
from teambus_protocol.teams import PolicySpec


@dataclass(frozen=True)
class Policy:
    """Validators, sync or async, take the text and return whether it is allowed. They run in the coordinator.

    One that raises, or takes more than 10 s, refuses. With `auto_ban`, a refused task also bans its session.
    """

    validate_input: Callable[[str], Any] | None = None
    validate_output: Callable[[str], Any] | None = None
    ban_message: str = PolicySpec().ban_message
    auto_ban: bool = False

    def __post_init__(self) -> None:
        for name in ("validate_input", "validate_output"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise InvalidInput(f"Policy.{name} must be a function that takes the text and returns a bool.")
        if not isinstance(self.ban_message, str):
            raise InvalidInput("Policy.ban_message must be text.")
