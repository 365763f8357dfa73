"""Running one turn: claiming its journal, letting the agent work, and reporting the outcome.

The turn's message is acknowledged only when a coordinator has stored the outcome and sent what follows from it. So
while a task runs, some queue always holds a turn of it, and whoever gets that turn next carries the task on.
"""

import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable

import anyio

from teambus_protocol.bus.connection import NoReply
from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.bus.queue import Delivery
from teambus_protocol.schema import codec
from teambus_protocol.schema.calls import Delegation
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.messages import Message, unanswered
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.steps import Step, in_call_order, messages_of
from teambus_protocol.schema.text import encodable
from teambus_protocol.schema.turns import Exhausted, Failed, Halted, Outcome, Report, Stopped, Suspended, Turn
from teambus_protocol.storage.content import fits, pack_sealed
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.journal import Concluded, Journal, Released, TurnHalted
from teambus_protocol.telemetry.logs import log
from teambus_worker.agent.active_turn import ActiveTurn, HandOver, OverLimit
from teambus_worker.agent.base import TakeTurn
from teambus_worker.agent.progress import ProgressPublisher, TurnProgress
from teambus_worker.agent.session_link import SessionLink
from teambus_worker.agent.team_parts import TeamParts
from teambus_worker.agent.team_tools import brief_in
from teambus_worker.runtime.holder import still_holds
from teambus_worker.runtime.suspects import Suspects

CRASHES_BEFORE_SUSPICION = 2


class Runtime:
    """What the turns of one worker share."""

    def __init__(self, store: Store, concurrency: int) -> None:
        self.store, self.progress = store, ProgressPublisher(store.bus)
        self.slots = anyio.CapacityLimiter(concurrency)
        self.history = HistoryReader(store)
        self.stopping = False
        self.suspects = Suspects(self.slots)

    async def report(self, report: Report, turn: Turn | None = None) -> bool:
        """Repeats a report until a coordinator has dealt with it, we are stopping, or the deadline has passed."""
        coordinator, deadline, record = (turn.coordinator, turn.deadline, turn.record) if turn else ("", 0, 0)
        bus, data = self.store.bus, codec.encode(report)
        if not await fits(self.store, data):  # Only then is it stored.
            data = await pack_sealed(self.store, report, report.key, record)
        for attempt in itertools.count():
            with contextlib.suppress(NoReply):
                await bus.request(bus.names.reports(report.key, coordinator), data, bus.settings.lease / 2)
                return True
            if attempt == 8:
                log().warning("waiting for a coordinator")
            if not coordinator:  # The one that sent the turn is asked only once.
                if self.stopping or time.time() > deadline:
                    break
                await anyio.sleep(min(0.02 * 2 ** min(attempt, 6), 1))
            coordinator = ""
        return False


class TurnRunner:
    def __init__(
        self,
        runtime: Runtime,
        delivery: Delivery,
        key: str,
        turn: Turn,
        history: list[Message],
        parts: TeamParts,
    ) -> None:
        self._parts = parts
        self._runtime, self._delivery, self.key, self._turn, self._history = runtime, delivery, key, turn, history
        self._bus = runtime.store.bus
        self._journal = Journal(runtime.store, key, turn.number, unanswered(history), sealed_by=turn.record)
        self._steps: list[Step] | None = None
        """Set while our own run of the turn is the one that counts."""
        self._running = anyio.CancelScope()
        self.name = f"{key}.{turn.number}"
        self.claimed = False
        self.active: ActiveTurn | None = None

    def cancel(self) -> None:
        self._running.cancel()

    async def run(self, take_turn: TakeTurn, abandon: Callable[[str], Awaitable[None]]) -> None:
        with contextlib.suppress(HandOver):
            if (outcome := await self._outcome(take_turn)) is None:
                return
            self._delivery.free_slot()
            if self._steps is None and self._journal.note and _was_cut_short(self._journal.outcome):
                await abandon(self._journal.note)
            if await self._report(outcome):
                await self._delivery.ack()
                return
        if self.active and self._steps is not None:
            with contextlib.suppress(Conflict):
                await self._journal.append(Released(self._bus.instance, self.active.begun))
        await self._delivery.give_back(delay=0 if self._runtime.stopping else 30)

    async def _outcome(self, take_turn: TakeTurn) -> Outcome | None:
        """None if the turn is someone else's to finish."""
        if (seconds := self._turn.deadline - time.time()) > 0:
            self._running.deadline = anyio.current_time() + seconds
            with self._running, contextlib.suppress(Conflict):
                return await self._claim_and_work(take_turn)
        self._steps = None
        await self._journal.read_and_check(self._delivery.message.seq)
        if self._turn.deadline - time.time() < 0.01:
            await self._journal.close()  # A holder whose clock is behind must not go on after we have reported.
            return Failed(Failure("deadline", self._waited_for()))
        if self._journal.closed:
            return Stopped()
        log().warning("another worker has taken over this turn")
        return None  # And no acknowledgement, which would delete the successor's message.

    async def _claim_and_work(self, take_turn: TakeTurn) -> Outcome | None:
        journal = self._journal
        if self._delivery.predates_connection:
            await journal.read_and_check(self._delivery.message.seq)
        while not journal.closed:
            if self._came_over_an_earlier_connection():
                return None
            if journal.claims and journal.claims[0].message != self._delivery.message.seq:
                await self._delivery.ack()  # The turn was sent twice, and ours is the spare copy.
                return None
            if journal.holder and await still_holds(self._bus, journal.holder.worker, self.name):
                return None
            if journal.outcome:
                return journal.outcome
            # A crash may have been a neighbour's doing, so a turn is given up only when it has crashed by itself.
            crashes, attempts = journal.unreleased_since_progress, self._turn.attempts
            if crashes >= attempts and journal.holder and journal.holder.alone:
                cause = f"The process of {self._turn.agent_name} died {crashes} times at the same step of this task."
                given_up = Failed(Failure("crashed", f"{cause} Its log may say why."), was_given_up=True)
                try:
                    await journal.append(Concluded(given_up))  # The last holder may be only frozen, and is so fenced.
                except Conflict:
                    await journal.read()
                    continue
                return given_up
            suspect = crashes >= min(CRASHES_BEFORE_SUSPICION, max(attempts - 1, 1))
            trial = self._runtime.suspects.trial(self._delivery, attempts - crashes) if suspect else None
            async with trial or contextlib.nullcontext(False) as alone:
                if self._runtime.stopping:
                    raise HandOver
                try:
                    await journal.claim(
                        self._delivery.message.seq, alone=alone, connected_at=self._delivery.connected_at
                    )
                except Conflict:
                    await journal.read()
                else:
                    if len(journal.claims) == 1 and self._came_over_an_earlier_connection():
                        await journal.append(Released(self._bus.instance))
                        return None
                    self.claimed = True
                    return await self._work(take_turn)
        return Stopped()

    def _came_over_an_earlier_connection(self) -> bool:
        """Its journal may then have lost writes. If the turn is still stored, it comes again and is checked."""
        return self._delivery.connected_at != self._bus.reconnected_at

    async def _work(self, take_turn: TakeTurn) -> Outcome:
        progress = TurnProgress(self._runtime.progress, self.key, self._turn, len(self._journal.claims))
        session = SessionLink(self._journal, self._turn, self._runtime.history, self._runtime.report)
        active = ActiveTurn(
            self._turn,
            self._history,
            self._journal,
            progress,
            session,
            lambda: self._runtime.stopping,
            self._parts,
        )
        self.active, self._steps = active, active.steps
        if self._journal.interrupted:
            log().warning("continuing an interrupted turn", steps_kept=len(active.steps))
            progress.announce(active.events.of_recovery(self._journal.unreleased - 1, self._journal.recovered_at))
        try:
            outcome = await take_turn(active)
        except OverLimit as over:
            outcome = over.outcome
        except TurnHalted:
            outcome = Halted()
        except (Conflict, HandOver, Damaged):
            raise
        except Exception as error:
            log().exception("the agent failed")
            cause = f"{self._turn.agent_name} failed: {type(error).__name__}: {error}"
            outcome = Failed(Failure("agent", encodable(cause)))
        if not _follows_from_steps(outcome):
            await self._journal.append(Concluded(outcome, tuple(active.steps[len(self._journal.steps) :])))
        return outcome

    async def _report(self, outcome: Outcome) -> bool:
        turn, runtime, journal = self._turn, self._runtime, self._journal
        steps = in_call_order(journal.steps, self._history) if self._steps is None else tuple(self._steps)
        report = Report(
            key=self.key,
            number=turn.number,
            seq=turn.seq,
            deadline=turn.deadline,
            outcome=outcome,
            steps=steps,
            brief=brief_in(turn, self._history, steps),
            recoveries=max(journal.unreleased - 1, 0) if self.claimed else journal.unreleased,
            recovered_at=journal.recovered_at,
            cut_off=journal.unended_calls(),
            has_lost_steps=journal.has_lost_steps,
            journal_end=journal.end(),
        )
        await (self.active.progress if self.active else runtime.progress).flush()
        return await runtime.report(report, turn)

    def _waited_for(self) -> str:
        name = self._turn.agent_name
        if not self._journal.claims:
            return f"a worker of {name}"
        calls = unanswered([*self._history, *messages_of(self._journal.steps)])
        return f"the tool {calls[0].name} of {name}" if calls else f"a reply from {name}"


def _was_cut_short(stored: Outcome | None) -> bool:
    return stored is None or (isinstance(stored, Failed) and stored.was_given_up)


def _follows_from_steps(outcome: Outcome) -> bool:
    """Whether a successor would come to the same outcome from the stored steps alone, and do nothing on the way."""
    if isinstance(outcome, Suspended):
        return bool(outcome.calls) and all(isinstance(call, Delegation) and not call.is_step for call in outcome.calls)
    return not isinstance(outcome, Failed | Exhausted)
