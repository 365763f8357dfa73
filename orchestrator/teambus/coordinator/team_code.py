"""The team's own code that a coordinator runs: its policy's validators, its output types and its kinds."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

import anyio
from msgspec.structs import replace

from teambus.core.decision import Parse, Parsed, Validate
from teambus.core.kinds import BUILT_IN
from teambus.core.kinds.base import Kind
from teambus_protocol.schema.errors import ToolError
from teambus_protocol.schema.teams import Path, TeamSpec
from teambus_protocol.schema.text import encodable, one_line
from teambus_protocol.telemetry.logs import log
from teambus_worker.agent.output import OutputType
from teambus_worker.tools.invoke import guarded, invoke

VALIDATOR_SECONDS = 10
Validator = Callable[[str], Any]


@dataclass(frozen=True)
class TeamCode:
    validate_input: Validator | None = None
    validate_output: Validator | None = None
    output_types: dict[Path, Any] = field(default_factory=dict)
    kinds: dict[str, Kind] = field(default_factory=BUILT_IN.copy)

    def enforced_on(self, team: TeamSpec) -> TeamSpec:
        """Another script may have stored the team without its policy. This coordinator's own validators still apply."""
        inputs = team.policy.checks_input or self.validate_input is not None
        outputs = team.policy.checks_output or self.validate_output is not None
        policy = replace(team.policy, checks_input=inputs, checks_output=outputs)
        return replace(team, policy=policy)

    async def validate(self, question: Validate) -> bool | str:
        """Refuses unless a validator says yes in time. Text is a refusal, and its reason."""
        validator = self.validate_input if question.direction == "input" else self.validate_output
        if validator is None:
            log().error("the team has a policy that this coordinator's code lacks; restart it with the current code")
            return False
        with anyio.move_on_after(VALIDATOR_SECONDS):
            try:
                verdict = await invoke(functools.partial(validator, question.text), users_own=True)
                return cast(bool | str, guarded(functools.partial(_judged, verdict, question)))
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


def _judged(verdict: Any, question: Validate) -> bool | str:
    if not isinstance(verdict, str):
        return bool(verdict)
    reason, text = verdict.strip(), question.text.strip()
    if verdict and reason == text:  # As from `ok and text.strip()`.
        return True
    # The reason reaches the client, and so must not give away the answer that it refuses.
    reveals = question.direction == "output" and text.casefold() in reason.casefold()
    return False if reveals else encodable(one_line(reason, 500))
