import pytest

from tests.simulation.breaks import BREAKS, CONVERSATION_BREAKS, WORKFLOW_BREAKS
from tests.simulation.run import simulate

SEEDS_IN_A_TEST = 25


def firsts(seeds):
    """The first seed of each test. All but two of those tests are left to `make test-system`."""
    numbers = range(0, seeds, SEEDS_IN_A_TEST)
    return [*numbers[:2], *(pytest.param(first, marks=pytest.mark.system) for first in numbers[2:])]


@pytest.mark.parametrize("first", firsts(300))
def test_no_guarantee_is_broken(first):
    found = {seed: simulate(seed)[1] for seed in range(first, first + SEEDS_IN_A_TEST)}
    assert {seed: violations for seed, violations in found.items() if violations} == {}


@pytest.mark.parametrize("name", BREAKS)
def test_a_fault_that_is_put_in_is_found_as_a_second_payment(name):
    with BREAKS[name]():
        assert any(kind == "paid_twice" for seed in range(100) for kind, _ in simulate(seed)[1])


@pytest.mark.parametrize("check", CONVERSATION_BREAKS)
def test_broken_steering_and_broken_summaries_are_found(check):
    with CONVERSATION_BREAKS[check]():
        assert any(kind == check for seed in range(200) for kind, _ in simulate(seed)[1])


def test_a_seed_always_has_the_same_run():
    first, second = (simulate(7)[0] for _ in range(2))
    assert first.bank.payments and first.bank.payments == second.bank.payments
    assert [seq for seq, _ in first.entries] == [seq for seq, _ in second.entries]


@pytest.mark.parametrize("first", firsts(200))
def test_an_interrupted_workflow_has_the_effects_of_one_run(first):
    found = {seed: simulate(seed, "workflows")[1] for seed in range(first, first + SEEDS_IN_A_TEST)}
    assert {seed: violations for seed, violations in found.items() if violations} == {}


@pytest.mark.parametrize("name", WORKFLOW_BREAKS)
def test_a_broken_workflow_is_found(name):
    with WORKFLOW_BREAKS[name]():
        assert any(simulate(seed, "workflows")[1] for seed in range(200))


@pytest.mark.parametrize("first", firsts(200))
def test_nothing_is_paid_twice_or_left_hanging_when_the_store_loses_writes(first):
    found = {seed: simulate(seed, "losses")[1] for seed in range(first, first + SEEDS_IN_A_TEST)}
    assert {seed: violations for seed, violations in found.items() if violations} == {}
