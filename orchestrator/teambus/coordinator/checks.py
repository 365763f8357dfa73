"""The team's own code that a coordinator runs: its policy's validators, and its output types."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import anyio

from teambus.coordinator.decision import Parse, Parsed, Screen
from teambus_protocol.errors import ToolError
from teambus_protocol.logs import log
from teambus_protocol.teams import Path
from teambus_worker.invoke import invoke
from teambus_worker.output import OutputType

VALIDATOR_SECONDS = 10
Validator = Callable[[str], Any]


@dataclass(frozen=True)
class Checks:
    validate_input: Validator | None = None
    validate_output: Validator | None = None
    output_types: dict[Path, Any] = field(default_factory=dict)

    async def screen(self, question: Screen) -> bool:
        """Refuses unless a validator says yes in time."""
        validator = self.validate_input if question.direction == "input" else self.validate_output
        if validator is None:
            log().error("the team has a policy that this coordinator's code lacks; restart it with the current code")
            return False
        with anyio.move_on_after(VALIDATOR_SECONDS):
            try:
                return bool(await invoke(functools.partial(validator, question.text), users_own=True))
            except ToolError:
                return False
        log().warning("a validator took too long", direction=question.direction, seconds=VALIDATOR_SECONDS)
        return False

    async def parse(self, question: Parse) -> Parsed:
        if question.path not in self.output_types:
            return Parsed(problem="This coordinator's code lacks the team's output_type.")
        try:
            return Parsed(OutputType(self.output_types[question.path]).as_json(question.text))
        except Exception as problem:  # A user's own validators may raise anything.
            return Parsed(problem=str(problem) or type(problem).__name__)
