import pytest

from teambus_worker.runtime.suspects import Suspect, next_group


def hunt(count, killers, attempts_left=3):
    """The groups that are tried, one after another, and the suspects that are given up."""
    waiting = [Suspect(attempts_left) for _ in range(count)]
    guilty, rounds, given_up = {waiting[at] for at in killers}, 0, set()
    while waiting:
        group, rounds = next_group(waiting), rounds + 1
        waiting = [suspect for suspect in waiting if suspect not in group]
        if guilty & set(group):
            for suspect in group:
                suspect.attempts_left -= 1
            if len(group) == 1 and group[0].attempts_left <= 0:
                given_up |= set(group)
            else:
                waiting += group
    assert given_up == guilty
    return rounds


@pytest.mark.parametrize(("count", "most"), [(1, 3), (2, 5), (31, 12), (200, 20)])
def test_one_killer_is_found_in_a_few_rounds_wherever_it_stands(count, most):
    assert max(hunt(count, [place]) for place in range(count)) <= most


@pytest.mark.parametrize("killers", [[], [0, 30], [3, 4, 5], range(31)])
@pytest.mark.parametrize("attempts_left", [0, 1, 3])
def test_only_killers_are_given_up(killers, attempts_left):
    assert hunt(31, killers, attempts_left) <= 31 * 4
