"""What a team may be asked, and what it may say."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_flag
from teambus_protocol.schema.teams import PolicySpec


@dataclass(frozen=True)
class Policy:
    """Validators, sync or async, take the text and return whether it is allowed. They run in the coordinator.

    Returned text is a refusal and its reason, unless it is the text that was given.
    One that raises, or takes more than 10 s, refuses. With `auto_ban`, a refused task also bans its session.
    """

    validate_input: Callable[[str], Any] | None = None
    validate_output: Callable[[str], Any] | None = None
    ban_message: str = PolicySpec().ban_message
    auto_ban: bool = False

    def __post_init__(self) -> None:
        # What a subclass defines, such as a `validate_input` method, must not be hidden by this class's defaults.
        for field in fields(self):
            overridden = getattr(type(self), field.name, None) is not field.default
            if overridden and getattr(self, field.name) is field.default:
                vars(self).pop(field.name)
        for name in ("validate_input", "validate_output"):
            validator = getattr(self, name)
            yields = inspect.isgeneratorfunction(validator) or inspect.isasyncgenfunction(validator)
            if yields or not (validator is None or callable(validator)):  # Even a generator of False is true.
                raise InvalidInput(f"Policy.{name} must be a function that takes the text and returns a bool.")
        check_flag("Policy.auto_ban", self.auto_ban)
        if not isinstance(self.ban_message, str):
            raise InvalidInput("Policy.ban_message must be text.")
