"""The time to list the newest tasks and sessions, and the approvals, also in the page, with very many tasks stored."""

import sys
import time
from statistics import median
from typing import Any

from benchmarks.speed.bus import Bus
from benchmarks.speed.deployment import LAUNCHER, SYSTEMS, TEAMBUS, Deployment
from benchmarks.speed.figures import Findings, Row, in_turn, spread
from benchmarks.speed.job import Failed
from benchmarks.speed.page import measure_page
from benchmarks.speed.processes import Child
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Stage
from benchmarks.speed.system import AT_ONCE

TEAMS = f"{SYSTEMS}.teambus_listed"
NEWEST = 20
LONG_SESSIONS = 5
APPROVALS = 3
CHAT_MESSAGES = 500
BATCH = 5000
ALLOWED_MS = 1000


def measure(stage: Stage, sizes: Sizes) -> Findings:
    """The tasks that wait for approval are the oldest, so that all the others lie in the way of finding them."""
    bus = Bus(stage)
    team = Deployment(stage, None, f"{TEAMS}:answering", (bus.server,), client="teambus_listing_client", **bus.env)
    stage.start(LAUNCHER, [TEAMBUS, "up", f"{TEAMS}:waiting"], stage.folder(), **bus.env).wait_for_log("is ready on")
    approvals = [team.order(action="park")[0] for _ in range(APPROVALS)]
    oldest_task, _ = team.order(action="prepare_page", chat_messages=CHAT_MESSAGES)
    newest_first = _fill(team, sizes)[::-1]
    sessions = list(dict.fromkeys(session for _, session in newest_first))
    wanted = {
        "tasks": [[task, session, "done"] for task, session in newest_first[:NEWEST]],
        "sessions": [[session, "idle"] for session in sessions[:NEWEST]],
        "approvals": approvals,
        "command": [task for task, _ in newest_first[:NEWEST]],
    }

    times: dict[str, list[float]] = {listing: [] for listing in wanted}
    for listing in in_turn(list(wanted), sizes.listings):
        if listing == "command":
            report = _run_command(team, bus)
        else:
            report, _ = team.order(action="timed", listing=listing, limit=NEWEST)
        if report["rows"] != wanted[listing]:
            raise Failed(f"The listing {listing!r} gave {report['rows']}, and should give {wanted[listing]}.")
        times[listing].append(report["seconds"] * 1000)

    def row(title: str, listing: str, *, judged: bool = False) -> Row:
        target = (f"under {ALLOWED_MS:,} ms", median(times[listing]) < ALLOWED_MS) if judged else ()
        return Row(f"{title}, with {sizes.listed_tasks:,} tasks stored", spread(times[listing], "ms"), *target)

    rows = [
        row(f"The newest {NEWEST} of `Client.tasks()`", "tasks", judged=True),
        row(f"`teambus tasks --limit {NEWEST}`, whole process", "command", judged=True),
        row(f"The newest {NEWEST} of `Client.sessions()`", "sessions"),
        row(f"`Client.approvals()`, when {APPROVALS} wait", "approvals"),
    ]
    return Findings([*rows, *measure_page(stage, bus, oldest_task, CHAT_MESSAGES)], times)


def _fill(team: Deployment, sizes: Sizes) -> list[list[str]]:
    """Gives the last tasks' ids and sessions. Those are run one at a time, so that their order is known.

    The newest tasks are in long sessions and new ones by turns. The newest sessions lie on both sides of the long ones.
    """
    long = [f"long-{index}" for index in range(LONG_SESSIONS)]
    mixed = [session for one in long for session in (one, None)] * 2
    last = [*[None] * NEWEST, *long * (sizes.listed_session - 2), *mixed]
    bulk = sizes.listed_tasks - len(last)
    for stored in range(0, bulk, BATCH):
        more = min(BATCH, bulk - stored)
        team.order(action="store", sessions=[None] * more, at_once=AT_ONCE)
        print(f"  {stored + more:,} tasks", file=sys.stderr)
    return team.order(action="store", sessions=last, at_once=1)[0]


def _run_command(team: Deployment, bus: Bus) -> dict[str, Any]:
    started = time.perf_counter()
    with Child("tasks", [TEAMBUS, "tasks", "--limit", NEWEST], team.folder, bus.env) as child:
        _heading, *lines = (child.read_line() for _ in range(1 + NEWEST))
        child.wait_for_exit()
        return {"seconds": time.perf_counter() - started, "rows": [line.split()[0] for line in lines]}
