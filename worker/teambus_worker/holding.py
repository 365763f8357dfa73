"""A worker's hold on one turn: claiming it, running it and reporting how it ended.

The turn's message is acknowledged only when a coordinator has stored the outcome and sent what follows from it. So
while a task runs, some queue always holds a turn of it, and whoever gets that turn next carries the task on.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from teambus_protocol import codec
from teambus_protocol.bus import NobodyListens, NoReply
from teambus_protocol.journal import Claimed, Journal, Released
from teambus_protocol.logs import log
from teambus_protocol.messages import unanswered
from teambus_protocol.queue import Delivery
from teambus_protocol.results import Failure
from teambus_protocol.store import Conflict, Store
from teambus_protocol.text import encodable
from teambus_protocol.turns import Failed, Outcome, Report, Step, Stopped, Turn, in_call_order, messages_of
from teambus_worker.agent import TakeTurn
from teambus_worker.gate import Gate
from teambus_worker.progress import Announcer, TurnProgress
from teambus_worker.team_tools import brief_in
from teambus_worker.work import HandOver, Work

CRASHES_BEFORE_RUNNING_ALONE = 2


@dataclass(frozen=True)
class Workplace:
    """What the turns of one worker share."""

    store: Store
    take_turn: TakeTurn
    gate: Gate
    announcer: Announcer
    stopping: Callable[[], bool]


class Hold:
    def __init__(self, place: Workplace, delivery: Delivery, key: str, turn: Turn) -> None:
        self._place, self._delivery, self._key, self._turn = place, delivery, key, turn
        self._bus = place.store.bus
        self._journal = Journal(place.store, key, turn.number)
        self._steps: tuple[Step, ...] | None = None
        self._running = anyio.CancelScope()
        self.claimed = False

    def drop(self) -> None:
        self._running.cancel()

    async def see_through(self) -> None:
        try:
            if (outcome := await self._outcome()) is None:
                return
            self._delivery.vacate()
            if await self._report(outcome):
                self._delivery.ack()
                return
        except HandOver:
            pass
        if self.claimed and self._steps is not None:
            with contextlib.suppress(Conflict):
                await self._journal.append(Released(self._bus.instance))
        self._delivery.give_back(delay=0 if self._place.stopping() else 30)

    async def _outcome(self) -> Outcome | None:
        """None if the turn is someone else's to finish."""
        if (seconds := self._turn.deadline - time.time()) > 0:
            self._running.deadline = asyncio.get_running_loop().time() + seconds
            with self._running, contextlib.suppress(Conflict):
                return await self._claim_and_run()
        self._steps = None
        await self._journal.read()
        if self._turn.deadline - time.time() < 0.01:
            return Failed(Failure("deadline", self._waited_for()))
        if self._journal.closed:
            return Stopped()
        log().warning("another worker has taken over this turn")
        return None  # And no acknowledgement, which would delete the successor's message.

    async def _claim_and_run(self) -> Outcome | None:
        journal = self._journal
        while True:
            if journal.closed:
                return Stopped()
            if journal.claims and journal.claims[0].message != self._delivery.message.seq:
                self._delivery.ack()
                return None
            if journal.holder and await self._still_holds(journal.holder):
                return None
            # A crash may have been a neighbour's doing, so a turn is given up only when it has crashed by itself.
            crashes, attempts = journal.unreleased_since_progress, self._turn.attempts
            if crashes >= attempts and journal.holder and journal.holder.alone:
                cause = f"The process of {self._turn.agent_name} died {crashes} times at the same step of this task."
                return Failed(Failure("crashed", f"{cause} Its log may say why."))
            alone = crashes >= min(CRASHES_BEFORE_RUNNING_ALONE, max(attempts - 1, 1))
            places = await self._place.gate.enter(alone=alone)
            try:
                if self._place.stopping():
                    raise HandOver
                try:
                    await journal.claim(self._delivery.message.seq, alone=alone)
                except Conflict:
                    await journal.read()
                    continue
                self.claimed = True
                return await self._run()
            finally:
                self._place.gate.leave(places)

    async def _run(self) -> Outcome:
        progress = TurnProgress(self._place.announcer, self._key, self._turn, len(self._journal.claims))
        work = Work(self._turn, self._journal, progress, self._place.stopping)
        if work.interrupted:
            log().warning("continuing an interrupted turn", steps_kept=len(work.steps))
        try:
            outcome: Outcome = await self._place.take_turn(work)
        except (Conflict, HandOver):
            raise
        except Exception as error:
            log().exception("the agent failed")
            return Failed(
                Failure("agent", encodable(f"{self._turn.agent_name} failed: {type(error).__name__}: {error}"))
            )
        finally:
            self._steps = work.steps
        return outcome

    async def _still_holds(self, claim: Claimed) -> bool:
        """A redelivery does not prove that the holder is dead: the server may have restarted, or we were frozen."""
        if claim.worker == self._bus.instance:
            return False
        subject, turn = self._bus.names.holder(claim.worker, "holds"), f"{self._key}.{self._turn.number}"
        try:
            return await self._bus.request(subject, turn.encode(), self._bus.settings.lease / 5) == b"yes"
        except NoReply:
            return False

    async def _report(self, outcome: Outcome) -> bool:
        turn = self._turn
        steps = in_call_order(self._journal.steps, turn.messages) if self._steps is None else self._steps
        report = Report(
            key=self._key,
            number=turn.number,
            seq=turn.seq,
            outcome=outcome,
            steps=steps,
            brief=brief_in(turn, steps),
            recoveries=max(self._journal.unreleased - self.claimed, 0),
        )
        return await deliver(
            self._place.store, report, turn.coordinator, lambda: self._place.stopping() or time.time() > turn.deadline
        )

    def _waited_for(self) -> str:
        name = self._turn.agent_name
        if not self._journal.claims:
            return f"a worker of {name}"
        calls = unanswered(self._turn.messages + messages_of(self._journal.steps))
        return f"the tool {calls[0].name} of {name}" if calls else f"a reply from {name}"


async def deliver(store: Store, report: Report, coordinator: str, give_up: Callable[[], bool]) -> bool:
    """Repeats a report until a coordinator has dealt with it."""
    bus, attempt = store.bus, 0
    data = await codec.pack(store, report, report.key)
    while True:
        try:
            if await bus.request(bus.names.reports(report.key, coordinator), data, bus.settings.lease / 2) == b"ok":
                return True
        except NobodyListens:
            if attempt == 8:
                log().warning("waiting for a coordinator")
        except NoReply:
            pass
        if not coordinator:
            if give_up():
                return False
            await anyio.sleep(min(0.02 * 2 ** min(attempt, 6), 1))
        coordinator, attempt = "", attempt + 1
