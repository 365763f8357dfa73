"""What is left of a task's limits, and of those of each nested team that set its own."""

from collections.abc import Iterator
from typing import NamedTuple

from teambus.core.state import ROOT, Task, lineage
from teambus_protocol.schema.limits import Limits
from teambus_protocol.schema.results import NO_USAGE
from teambus_protocol.schema.spending import Cap, UserCap, counter_of
from teambus_protocol.schema.teams import TeamSpec

_DEFAULTS = Limits()


class Budget(NamedTuple):
    limit: int
    left: int
    thread: int
    """The thread that runs the team whose limit this is."""


def tightest(top: TeamSpec, task: Task, thread_id: int, name: str, *, open_turns: bool = True) -> Budget:
    """Of `model_calls` or `transfers`, for work in that thread. `open_turns` counts their allowances as used."""
    budgets = []
    for above, limit in own_limits(top, task, thread_id, name):
        counted = task if task.threads[above].assignment.parent is None else task.threads[above]
        if name == "transfers":
            used = counted.moves
        else:
            below = [thread.turn for other, thread in task.threads.items() if above in lineage(task.threads, other)]
            used = counted.model_calls + sum(turn.allowance for turn in below if turn and open_turns)
        budgets.append(Budget(int(limit), int(limit) - used, above))
    return min(reversed(budgets), key=lambda budget: budget.left)


def own_limits(top: TeamSpec, task: Task, thread_id: int, name: str) -> Iterator[tuple[int, float]]:
    """One limit of each team around that thread, innermost first. A nested team's default defers to the outer teams."""
    for above in lineage(task.threads, thread_id):
        work = task.threads[above].assignment
        if work.part == "team" and (team := top.at(work.path)):
            limit = getattr(team.limits, name)
            if limit is not None and (work.parent is None or limit != getattr(_DEFAULTS, name)):
                yield above, limit


def least(top: TeamSpec, task: Task, thread_id: int, name: str) -> int | None:
    return min((int(limit) for _, limit in own_limits(top, task, thread_id, name)), default=None)


def caps(top: TeamSpec, task: Task, thread_id: int) -> tuple[Cap, ...]:
    """The limits on spending around that thread, outermost first."""
    found = []
    for above in lineage(task.threads, thread_id):
        thread = task.threads[above]
        limits = team.limits if (team := top.at(thread.assignment.path)) else _DEFAULTS
        if thread.assignment.part == "team" and (limits.tokens or limits.cost):
            spent = sum(task.usage.values(), NO_USAGE) if above == ROOT else thread.usage
            found.append(Cap(above, whose(task, above), limits.tokens, limits.cost, spent))
    return tuple(reversed(found))


def quotas(top: TeamSpec, task: Task, thread_id: int) -> tuple[UserCap, ...]:
    """The quotas of the task's user around that thread, outermost first."""
    if not (user_id := task.options.user_id):
        return ()
    found = []
    for above in lineage(task.threads, thread_id):
        work = task.threads[above].assignment
        if work.part == "team" and (team := top.at(work.path)) and (quota := team.limits.per_user):
            found.append(UserCap(above, counter_of(user_id, quota, work.path), quota))
    return tuple(reversed(found))


def whose(task: Task, thread: int) -> str:
    return "task" if thread == ROOT else f"team {task.threads[thread].assignment.label}"
