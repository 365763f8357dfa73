"""Getting one request answered by a server: within its limits, through passing faults, and through outages."""

import contextlib
import math
import random
import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import anyio
from msgspec.structs import replace

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.limits import check_count, check_seconds
from teambus_protocol.schema.messages import UserMessage
from teambus_protocol.schema.model_state import ModelState
from teambus_protocol.schema.results import Usage
from teambus_protocol.telemetry.logs import log
from teambus_worker.models.base import CallRecord, Completion, ModelDown, ModelRequest, TextSink, Unshown
from teambus_worker.models.budget import RateBudget
from teambus_worker.models.endpoint import Endpoint
from teambus_worker.models.failures import Busy, Failed, Slip, Transient, Unreachable
from teambus_worker.models.history import Group
from teambus_worker.models.limiter import limiter_of
from teambus_worker.models.outage import Outage
from teambus_worker.models.prices import Bill

if TYPE_CHECKING:  # A script that only defines its team need not import the bus.
    from teambus_protocol.storage.model_facts import ModelFacts

_RETRIES = 3
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 60
_RETRIES_OF_A_SLIP = 2  # The server is well, so this holds even where `retries` is 0.
_PATIENCE_WITH_A_NEW_URL = 1.0
_TELL_OTHERS_EVERY = 600
_CHECK_SECONDS = 30
_CHECK = ModelRequest(messages=(UserMessage("Reply with the word OK."),), params={"max_tokens": 16})


class Transport(Protocol):
    """Speaks one API, over connections that belong to one event loop."""

    async def send(self, request: ModelRequest, history: list[Group], text: TextSink) -> Completion:
        """One attempt. Raises `Failed`, and leaves `text` empty then."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Pacing:
    """A model's options on when to send, and when to give up."""

    retries: int | None
    outage_timeout: float | None
    max_concurrency: int | None
    requests_per_minute: float | None
    tokens_per_minute: float | None

    def __post_init__(self) -> None:
        if self.retries is not None:
            check_count("retries", self.retries, 0)
        if self.outage_timeout not in (None, 0):
            check_seconds("outage_timeout", self.outage_timeout)
        if self.max_concurrency is not None:
            check_count("max_concurrency", self.max_concurrency)
        for name in ("requests_per_minute", "tokens_per_minute"):
            rate = getattr(self, name)
            if rate is not None and (type(rate) not in (int, float) or not 0 < rate < math.inf):
                raise InvalidInput(f"{name} must be a positive number, not {rate!r}. Leave it out for no limit.")


@dataclass
class WorkersModels:
    """What a worker gives its models, and learns of them."""

    facts_of: "Callable[[str], ModelFacts]"
    senders: "dict[Sender, ModelFacts]" = field(default_factory=dict)
    custom: dict[str, ModelState] = field(default_factory=dict)
    """By id, how each of the user's own models did at its last call."""

    def states(self) -> list[ModelState]:
        return [*(sender.state() for sender in self.senders), *self.custom.values()]


workers_models = ContextVar[WorkersModels | None]("workers_models", default=None)
"""Outside a worker there is no bus, and so no budget."""


class Sender:
    """One model's server, as seen from one event loop."""

    def __init__(
        self, model: str, endpoint: Endpoint, transport: Transport, pacing: Pacing, priced: Callable[[Bill], Usage]
    ) -> None:
        self.priced = priced
        self.endpoint, self._transport, self._model = endpoint, transport, model
        self._retries = _RETRIES if pacing.retries is None else pacing.retries
        self._waits = pacing.retries is None and bool(pacing.outage_timeout)
        self._outage = Outage(pacing.outage_timeout or 0)
        rates = pacing.requests_per_minute, pacing.tokens_per_minute
        self._budget = RateBudget(*rates) if any(rates) else None
        self._was_reached = self._has_answered = False
        self._told_others_at = -math.inf
        self._checking = anyio.Lock()
        self._was_well_at = self._check_failed_at = -math.inf
        """The first is when the latest request that it has answered was sent. Earlier ones may end in an outage."""
        self._failure: ModelState | None = None
        """Set if the latest request has failed."""
        self.users = 0

    async def close(self) -> None:
        if worker := workers_models.get():
            worker.senders.pop(self, None)
        await self._transport.close()

    def facts(self) -> "ModelFacts | None":
        """Also makes this model known to the worker whose code is running."""
        if (worker := workers_models.get()) and self not in worker.senders:
            worker.senders[self] = worker.facts_of(digest(self.endpoint.shown, self._model))
        return worker.senders[self] if worker else None

    def state(self) -> ModelState:
        if self._outage.is_on:
            failed_at = self._failure.failed_at if self._failure else None
            return ModelState(self._model, "down", self._outage.cause, failed_at)
        if self._budget and self._budget.has_waiters:
            return ModelState(self._model, "rate_limited")
        if self._outage.holds_requests:
            return ModelState(self._model, "recovering")
        return self._failure or ModelState(self._model, "up")

    async def send(self, request: ModelRequest, history: list[Group], text: TextSink, tokens: int) -> Completion:
        """The one layer of retries. `tokens` is an estimate, of the reply too. Raises `Failed` or `ModelDown`."""
        started, failures, pause, sent_at = time.monotonic(), 0, 0.0, 0.0
        while True:
            await self._wait_turn(request, pause, was_refused=bool(sent_at), give_up=started + request.patience)
            sent_at, pause = time.monotonic(), 0
            try:
                return await self._attempt(request, history, text, tokens)
            except Transient as failure:
                if await self._is_outage(failure, failures, request, sent_at):
                    if not self._note_outage(failure, sent_at):
                        raise
                    if not request.patience:
                        raise self._down() from None
                    continue
                retries = max(self._retries, _RETRIES_OF_A_SLIP) if isinstance(failure, Slip) else self._retries
                if failures >= retries or failure.wait > _LONGEST_PAUSE:
                    raise
                backoff = min(_FIRST_PAUSE * 2 ** min(failures, 8), _LONGEST_PAUSE)
                pause = failure.wait + backoff * random.uniform(0.5, 1)
                # A server that was reached before may be restarting. One that never was is more likely a typo.
                if self._was_reached:
                    cause = self.endpoint.quote(failure.cause)
                    log().warning("retrying the model", model=self._model, cause=cause, seconds=round(pause, 1))
                elif time.monotonic() + pause - started > _PATIENCE_WITH_A_NEW_URL:
                    raise
            finally:
                self._outage.end_turn()
            failures += 1

    async def _wait_turn(self, request: ModelRequest, pause: float, *, was_refused: bool, give_up: float) -> None:
        with request.waiting():
            if pause:
                await anyio.sleep(pause)
            with anyio.move_on_after(give_up - time.monotonic() if self._outage.holds_requests else None):
                return await self._outage.wait_turn(was_refused=was_refused)
        raise self._down()

    async def _attempt(self, request: ModelRequest, history: list[Group], text: TextSink, tokens: int) -> Completion:
        facts, budget = self.facts(), self._budget
        try:
            async with contextlib.AsyncExitStack() as in_flight:
                with request.waiting():
                    await in_flight.enter_async_context(limiter_of(self.endpoint.shown))
                    if facts and budget:
                        await budget.spend(facts, tokens)
                await request.before_sending()
                sent_at, request.record.tried_at = time.monotonic(), time.time()
                completion = await self._transport.send(request, history, text)
        except Failed as failure:
            request.record.fail(failure, self.endpoint.quote(failure.cause))
            request.record.unused += self.priced(failure.bill)
            self._note_failure(failure)
            self._was_reached |= not isinstance(failure, Unreachable)
            if facts and budget and isinstance(failure, Busy) and 0 < failure.wait <= _LONGEST_PAUSE * 10:
                await budget.pause(facts, failure.wait)
            raise
        if self._outage.is_on:
            log().warning("the model answers again", model=self._model)
        self._outage.note_answer(time.monotonic() - sent_at)
        self._was_reached = self._has_answered = True
        self._failure = None
        self._was_well_at = max(self._was_well_at, sent_at)
        if facts and (now := time.monotonic()) > self._told_others_at + _TELL_OTHERS_EVERY:
            self._told_others_at = now
            await facts.note_answer()
        if facts and budget and (used := completion.usage.input_tokens + completion.usage.output_tokens):
            await budget.correct(facts, used - tokens)
        return completion

    async def _is_outage(self, failure: Transient, failures: int, request: ModelRequest, sent_at: float) -> bool:
        """Whether a server that has answered before would now fail any request, and not only this one."""
        if not self._waits or isinstance(failure, Slip):
            return False
        if not self._has_answered and (facts := self.facts()):
            self._has_answered = await facts.has_answered()
        if not self._has_answered:
            return False
        if isinstance(failure, Busy | Unreachable):
            return True
        return (failures > 0 or self._outage.is_on) and not await self._answers_others(request, sent_at)

    async def _answers_others(self, request: ModelRequest, since: float) -> bool:
        """If that is not yet known, tries a request that no server could object to, unless one has only just failed."""
        async with self._checking:
            if self._was_well_at < since and self._check_failed_at < (now := time.monotonic()) - _FIRST_PAUSE:
                with anyio.move_on_after(_CHECK_SECONDS):
                    check = replace(_CHECK, waiting=request.waiting, record=CallRecord())
                    try:
                        answer = await self._attempt(check, [check.messages], Unshown(), 30)
                        request.record.unused += self.priced(answer._bill)
                    except Failed as failure:
                        if not isinstance(failure, Transient):  # A refusal is an answer too.
                            self._was_well_at = now
                        request.record.unused += check.record.unused
                if self._was_well_at < since:
                    self._check_failed_at = time.monotonic()
            return self._was_well_at >= since

    def _note_failure(self, failure: Failed) -> None:
        """Everyone can read a model's state, so it leaves out what a server says of one user's request."""
        is_about_server = isinstance(failure, Busy | Unreachable)
        status = re.match(r"HTTP \d+", failure.cause)
        cause = self.endpoint.quote(failure.cause) if is_about_server else status[0] if status else "a request failed"
        self._failure = ModelState(self._model, "failing", cause, time.time())

    def _note_outage(self, failure: Transient, sent_at: float) -> bool:
        was_on, cause = self._outage.is_on, self.endpoint.quote(failure.cause)
        waits = self._outage.note_failure(sent_at, cause, failure.wait)
        if self._outage.is_on and not was_on:
            log().warning("the model is down, and work waits for it", model=self._model, cause=cause)
        return waits

    def _down(self) -> ModelDown:
        return ModelDown(f"The model {self._model!r} at {self.endpoint.shown} is down: {self._outage.cause}.")
