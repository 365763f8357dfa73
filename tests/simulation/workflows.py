"""One run of a random workflow, which is interrupted at random, and what must hold after it."""

import time

from msgspec.structs import replace

from teambus import Limits
from teambus_protocol.schema import commands as do
from teambus_protocol.storage.registry import Roster
from tests.simulation import checks, programs, teams
from tests.simulation.world import WorkerProcess, World

TEAM = replace(teams.team("workflow", "random_flow", "steady"), limits=Limits(deadline=3600))
STATUSES = {"ok": "done", "raised": "failed", "cancelled": "cancelled"}


class WorkflowWorld(World):
    def __init__(self, seed):
        super().__init__(seed)
        self.roster = Roster(TEAM)
        self.bank.plans["program"] = self.program = programs.write(self.rng)
        self.bank.plans["every step has a key"] = self.rng.random() < 0.5
        self.will_cancel = self.rng.random() < 0.5
        self.signals_sent = 0

    def choose_action(self):
        state = self.replay.state
        weights = {
            self.end_a_wait: 3 * bool(state.questions()),
            self.send_a_signal: 2,
            self.repeat_a_signal: 1 * bool(self.signals_sent),
            self.cancel: 1 * self.will_cancel,
            self.kill_a_process: 1.5,
            self.stop_a_worker: 0.7,
            self.drop_caches: 3,
            self.do_nothing: 1,
        }
        return self.rng.choices(list(weights), list(weights.values()))[0]

    async def send_a_signal(self):
        self.signals_sent += 1
        await self.repeat_a_signal()

    async def repeat_a_signal(self):
        number = str(self.signals_sent - 1)
        await self.send(do.Signal("order-1", "news", number, number, time.time()))

    async def drop_caches(self):
        for process in self.running(WorkerProcess):
            process.waiting.close()

    async def finish_in_peace(self):
        for _ in range(12):
            await self.send_a_signal()
        await super().finish_in_peace()

    async def violations(self):
        events = checks.events_by_task(self)
        found = [
            (check.__name__, text)
            for check in (checks.paid_twice, not_repeatable, wrong_effects)
            for text in check(self, events)
        ]
        return found + await checks.of_the_store(self)


def not_repeatable(world, events):
    result = world.results["order-1"]
    expected = ("ConnectionError", "outcome is unknown", "died 5 times")
    if result.error and not any(cause in result.error.message for cause in expected):
        yield result.error.message
    yield from (warning.message for warning in result.warnings if warning.code == "code_changed")


def wrong_effects(world, events):
    """Without a warning that a step was cut off or not run, none may have been."""
    result = world.results["order-1"]
    codes = {warning.code for warning in result.warnings}
    is_unknown = "outcome_unknown" in codes
    possible = programs.outcomes(
        world.program, steps_can_be_cut=is_unknown or "not_run" in codes, steps_can_be_lost=is_unknown
    )
    paid = frozenset(payment.order for payment in world.bank.payments)
    statuses = {STATUSES[ending] for effects, ending in possible if effects == paid}
    # A cancel may come before the function has begun, or when it has all but ended.
    was_stopped = result.status == "cancelled" or (result.error and result.error.code == "crashed")
    if result.status not in statuses and not (was_stopped and (statuses or not paid)):
        yield f"it is {result.status}, and paid {sorted(paid)}: {world.program}"
