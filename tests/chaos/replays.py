"""After a run, every task that it stored is replayed with `--recorded`."""

import json
import subprocess
import sys
from typing import NamedTuple

from tests.chaos import plan, records, system, triggers
from tests.support.commands import Commands


class Replayed(NamedTuple):
    rows: list
    errors: list
    effects: list
    """What the model, the tools and the steps noted meanwhile."""


def of_every_team(folder, environment):
    before, rows, errors = len(records.read(folder)), [], []
    for team in (*plan.TEAMS, triggers.TEAM):
        command = [sys.executable, "-P", "-m", "teambus", "replay", f"{system.APP}:{team}"]
        options = ["--recorded", "--limit", "0", "--json"]
        done = subprocess.run(command + options, env=Commands.environment(environment), capture_output=True, text=True)
        rows += map(json.loads, done.stdout.splitlines())
        if "Before:" not in done.stderr:
            errors.append(f"{team}: {done.stderr[-2000:]}")
    return Replayed(rows, errors, records.read(folder)[before:])


def violations(run):
    """A task whose record has lost writes cannot be the same, and need only be told of."""
    yield from (f"a replay failed: {error}" for error in run.replayed.errors)
    yield from (f"a replay had an effect: {row}" for row in run.replayed.effects)
    for row in run.replayed.rows:
        if row["verdict"] != "same" and not any(cause in str(row["differences"]) for cause in SAYS_WHAT_IS_LOST):
            yield f"a replay differs: {row['task_id']} {row['message']!r} {row['differences']}"


SAYS_WHAT_IS_LOST = ("The store has lost", "It cannot be replayed")
