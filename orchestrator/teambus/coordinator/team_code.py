"""The team's own code that a coordinator runs: its policy's functions, its output types, kinds and subscriptions."""

import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import anyio
from msgspec.structs import replace

from teambus.core.decision import Parse, Parsed, Rewrite, Validate
from teambus.core.kinds import BUILT_IN
from teambus.core.kinds.base import Kind
from teambus.teams.triggers import Subscription
from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.limits import check_message
from teambus_protocol.schema.teams import Path, PolicySpec, TeamSpec
from teambus_protocol.schema.text import encodable, one_line
from teambus_protocol.schema.triggers import SubscriptionSpec
from teambus_protocol.telemetry.logs import log
from teambus_worker.agent.output import OutputType
from teambus_worker.tools.invoke import invoke, with_errors_explained

POLICY_SECONDS = 10
_LACKS_POLICY = "The team has a policy that this coordinator's code lacks. Restart it with the current code."
PolicyFunction = Callable[[str], Any]


@dataclass(frozen=True)
class TeamCode:
    validate_input: PolicyFunction | None = None
    validate_output: PolicyFunction | None = None
    rewrite_input: PolicyFunction | None = None
    rewrite_output: PolicyFunction | None = None
    output_types: dict[Path, Any] = field(default_factory=dict)
    kinds: dict[str, Kind] = field(default_factory=BUILT_IN.copy)
    subscriptions: dict[SubscriptionSpec, Subscription] = field(default_factory=dict)

    def enforced_on(self, team: TeamSpec) -> TeamSpec:
        """Another script may have stored the team without its policy. This coordinator's own still applies."""
        return replace(team, policy=self.added_to(team.policy))

    def added_to(self, policy: PolicySpec) -> PolicySpec:
        return replace(
            policy,
            checks_input=policy.checks_input or self.validate_input is not None,
            checks_output=policy.checks_output or self.validate_output is not None,
            rewrites_input=policy.rewrites_input or self.rewrite_input is not None,
            rewrites_output=policy.rewrites_output or self.rewrite_output is not None,
        )

    async def rewrite(self, question: Rewrite) -> str:
        """Empty unless the function gives a text in time."""
        rewriter = self.rewrite_input if question.direction == "input" else self.rewrite_output
        cause = f"It took more than {POLICY_SECONDS} s." if rewriter else _LACKS_POLICY
        if rewriter:
            with anyio.move_on_after(POLICY_SECONDS):
                try:
                    return check_message(await invoke(lambda: _discreetly(rewriter, question.text), users_own=True))
                except (ToolError, InvalidInput) as error:
                    cause = str(error)
        log().error(f"rewrite_{question.direction} gave no text, so the text is refused", cause=cause)
        return ""

    async def validate(self, question: Validate) -> bool | str:
        """Refuses unless a validator says yes in time. Text is a refusal, and its reason."""
        validator = self.validate_input if question.direction == "input" else self.validate_output
        if validator is None:
            log().error("a text is refused", cause=_LACKS_POLICY)
            return False
        with anyio.move_on_after(POLICY_SECONDS):
            try:
                verdict = await invoke(functools.partial(validator, question.text), users_own=True)
                return cast(bool | str, with_errors_explained(functools.partial(_judged, verdict, question)))
            except ToolError:
                return False
        log().warning("a validator took too long", direction=question.direction, seconds=POLICY_SECONDS)
        return False

    async def parse(self, question: Parse) -> Parsed:
        if question.path is not None and question.path not in self.output_types:
            return Parsed(problem="This coordinator's code lacks the team's output_type.")
        try:
            annotation = Any if question.path is None else self.output_types[question.path]
            return Parsed(OutputType(annotation).as_json(question.text))
        except Exception as problem:  # A user's own validators may raise anything.
            return Parsed(problem=str(problem) or type(problem).__name__)


def _discreetly(rewriter: PolicyFunction, text: str) -> Any:
    """An exception may quote the very text that must stay out of the log, so only its type is told."""

    async def awaited(result: Awaitable[Any]) -> Any:
        with _type_only():
            return await result

    with _type_only():
        result = rewriter(text)
    return awaited(result) if inspect.isawaitable(result) else result


@contextlib.contextmanager
def _type_only() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise ToolError(f"It raised {type(error).__name__}.") from None


def _judged(verdict: Any, question: Validate) -> bool | str:
    if not isinstance(verdict, str):
        return bool(verdict)
    reason, text = verdict.strip(), question.text.strip()
    if verdict and reason == text:  # As from `ok and text.strip()`.
        return True
    # The reason reaches the client, and so must not give away the answer that it refuses.
    reveals = question.direction == "output" and text.casefold() in reason.casefold()
    return False if reveals else encodable(one_line(reason, 500))
