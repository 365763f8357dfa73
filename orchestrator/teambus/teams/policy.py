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
    """Functions of a text, sync or async, that run in the coordinator.

    A rewriter returns the text that takes its place. A validator then returns whether that is allowed: returned text is
    a refusal and its reason, unless it is the text that was given.
    A function that raises, or takes more than 10 s, refuses. With `auto_ban`, a refused task also bans its session.
    """

    validate_input: Callable[[str], Any] | None = None
    validate_output: Callable[[str], Any] | None = None
    ban_message: str = PolicySpec().ban_message
    auto_ban: bool = False
    rewrite_input: Callable[[str], Any] | None = None
    rewrite_output: Callable[[str], Any] | None = None

    def __post_init__(self) -> None:
        # What a subclass defines, such as a `validate_input` method, must not be hidden by this class's defaults.
        for field in fields(self):
            overridden = getattr(type(self), field.name, None) is not field.default
            if overridden and getattr(self, field.name) is field.default:
                vars(self).pop(field.name)
        for name in ("validate_input", "validate_output", "rewrite_input", "rewrite_output"):
            validator = getattr(self, name)
            yields = inspect.isgeneratorfunction(validator) or inspect.isasyncgenfunction(validator)
            if yields or not (validator is None or callable(validator)):  # Even a generator of False is true.
                gives = "a bool" if name.startswith("validate") else "text"
                raise InvalidInput(f"Policy.{name} must be a function that takes the text and returns {gives}.")
        check_flag("Policy.auto_ban", self.auto_ban)
        if not isinstance(self.ban_message, str):
            raise InvalidInput("Policy.ban_message must be text.")
