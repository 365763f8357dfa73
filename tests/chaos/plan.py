"""The tasks of a run, from its seed."""

import random
from typing import NamedTuple


class Task(NamedTuple):
    id: str
    team: str
    session: str
    tools: tuple[str, ...]
    approved: bool
    cancel_after: float | None

    @property
    def message(self):
        return f"<{self.id}> {' '.join(self.tools)}"


def sessions(seed, count):
    """Lists of tasks, `count` tasks in all."""
    rng, found = random.Random(seed), []
    while count:
        name, team, size = f"s{len(found)}", rng.choice(["swarm", "panel"]), min(rng.randint(1, 4), count)
        found.append([_task(rng, f"{name}.{number}", team, name) for number in range(size)])
        count -= size
    return found


def _task(rng, id, team, session):
    tools = rng.choices(["charge", "lookup", "refund"], [5, 4, 1], k=rng.randint(1, 3))
    return Task(id, team, session, tuple(tools), rng.random() < 0.7, rng.uniform(0, 2) if rng.random() < 0.04 else None)
