"""The tasks of a run, from its seed."""

import random
from typing import NamedTuple

TEAMS = ("swarm", "panel", "flow")
TASKS_PER_CROWD = 1000
CROWD = 400
"""Tasks that come to one team at the same moment."""


class Task(NamedTuple):
    id: str
    team: str
    session: str
    tools: tuple[str, ...]
    approved: bool
    cancel_after: float | None
    fails: bool = False
    """It fails at its last step, and is retried."""

    @property
    def message(self):
        return f"<{self.id}> {' '.join(self.tools)}" + " !" * self.fails


def crowd_of(task_id):
    return task_id.partition("-")[0] if "-" in task_id else None


def sessions(seed, count):
    """Lists of tasks, `count` tasks in all, each with the share of the run after which it is submitted."""
    rng, steady, crowds = random.Random(seed), [], count // TASKS_PER_CROWD
    count -= crowds * CROWD
    while count:
        name, team, size = f"s{len(steady)}", rng.choice(TEAMS), min(rng.randint(1, 4), count)
        steady.append([_task(rng, f"{name}.{number}", team, name) for number in range(size)])
        if steady[-1][-1].cancel_after is None and rng.random() < 0.2:
            steady[-1][-1] = steady[-1][-1]._replace(fails=True)
        count -= size
    found = [(number / len(steady), tasks) for number, tasks in enumerate(steady)]
    for crowd in range(crowds):
        team, names = rng.choice(TEAMS), [f"crowd{crowd}-{number}" for number in range(CROWD)]
        found += [((crowd + 0.5) / crowds, [_task(rng, name, team, name)]) for name in names]
    return found


def _task(rng, id, team, session):
    tools = rng.choices(["charge", "lookup", "refund", "ask_user", "expire"], [10, 8, 2, 1, 1], k=rng.randint(1, 3))
    return Task(id, team, session, tuple(tools), rng.random() < 0.7, rng.uniform(0, 2) if rng.random() < 0.04 else None)
