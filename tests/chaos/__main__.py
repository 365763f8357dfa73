"""Runs the scenarios, and prints what the checker found."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from teambus.local.nats_binary import nats_server
from teambus_protocol.bus.streams import OLDEST_TO_REPLICATE
from tests.chaos import steering, usage
from tests.chaos.plan import TASKS_PER_CROWD
from tests.chaos.run import Scenario, run
from tests.support.nats_versions import nats_2_10, nats_2_15, version_of

SERVERS = {"installed": nats_server, "2.10": nats_2_10, "2.15": nats_2_15}
RECOVERY_TARGET = 8
LONE_KILLS = ("kill worker", "kill coordinator", "kill worker", "kill server")


def scenarios(options):
    names = ["installed", "2.10"] if options.server == "both" else [options.server]
    for binary in dict.fromkeys(SERVERS[name]() for name in names):
        for number, nodes in enumerate(options.nodes):
            nodes = nodes if version_of(binary) >= OLDEST_TO_REPLICATE else 1  # teambus refuses the other.
            tasks, faults = options.tasks // len(options.nodes), options.faults // len(options.nodes)
            yield Scenario(
                options.seed + number,
                tasks,
                faults,
                binary,
                nodes,
                () if options.untimed else LONE_KILLS,
                options.broken,
                options.coordinators,
            )


def judge(scenario):
    folder = Path(tempfile.mkdtemp(prefix="teambus-chaos-"))
    print(
        f"NATS {'.'.join(map(str, version_of(scenario.binary)))}, {scenario.nodes} node(s), seed {scenario.seed}",
        flush=True,
    )
    found = asyncio.run(run(scenario, folder))
    problems, faults = found.violations(), Counter(row["kind"] for row in found.rows["fault"])
    unknown = sum(result["content"].count("unknown") for result in found.results.values())
    print(f"  tasks: {len(found.tasks)}, {dict(Counter(result['status'] for result in found.results.values()))}")
    print(f"  faults: {faults.total()}, {dict(faults)}")
    print(f"  takeovers: {sum(event['type'] == 'recovery' for event in found.events)}; tools interrupted: {unknown}")
    print(f"  tasks harmed by lost writes or a restore: {len(found.harmed)}", end="")
    print(f", of which no longer stored: {len(found.harmed - found.stored.keys())}")
    events = Counter(event["type"] for event in found.events)
    expiries = sum(result["content"].count("expired") for result in found.results.values())
    print(f"  questions: {events['question_answered']}; sleeps: {events['sleep_ended']}; expiries: {expiries}", end="")
    print(f"; workflow steps: {len(found.rows['step'])}; retries: {sum('retry_of' in each for each in found.events)}")
    summaries = sum(event.get("reason") == "summary" for event in found.events)
    harmed = sum(steering.was_harmed(chat, found) for chat in found.chats)
    print(f"  summaries: {summaries}; messages that joined a task: {events['task_joined']}", end="")
    print(f", in {len(found.chats)} chats, of which lost writes harmed {harmed}")
    kinds = Counter(message.split()[0] for message, _ in {(row["message"], row["key"]) for row in found.rows["taken"]})
    print(f"  tasks that started by themselves: {dict(kinds)}; notices: {len(found.rows['notice'])}")
    print(f"  replays: {dict(Counter(row['verdict'] for row in found.replayed.rows))}")
    counted, served, _ = usage.tokens_by_user(found)
    print(f"  tokens: {counted.total():,} counted of {served.total():,} served", end="")
    print(f"; users who must match exactly: {len(usage.users_with_no_call_abandoned(found))}")
    if crowds := [under_way for *_, under_way in found.crowds()]:
        print(f"  most of each crowd under way at once: {crowds}")
    if faults.total() < scenario.faults:
        problems.append("not every fault was injected")
    for kind, seconds in found.recoveries():
        print(f"  longest stall after a lone {kind}: {seconds:.1f} s")
        if seconds > RECOVERY_TARGET and kind != "kill stream leader":  # An election takes as long as NATS makes it.
            problems.append(f"recovery from a {kind} took more than {RECOVERY_TARGET} s")
    print(f"  violations: {len(problems)}", dict(Counter(problem.partition(":")[0] for problem in problems)) or "")
    for problem in problems[:12]:
        print(f"    {problem}")
    if problems:
        print(f"  The logs and records are in {folder}", flush=True)
    else:
        shutil.rmtree(folder)
    return not problems


def main():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=...", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tasks", type=int, default=2000, help="for each server version")
    parser.add_argument("--faults", type=int, default=200, help="for each server version")
    parser.add_argument(
        "--nodes", type=int, nargs="+", choices=[1, 3], default=[1, 3], help="the runs that share those"
    )
    parser.add_argument("--server", choices=[*SERVERS, "both"], default="both", help="both: the first two")
    parser.add_argument("--coordinators", type=int, choices=[1, 2, 3], default=2, help="replicas for each team")
    parser.add_argument("--untimed", action="store_true", help="leave out the lone kills that time recovery")
    parser.add_argument(
        "--break",
        dest="broken",
        choices=["fence", "journal", "halt", "admission", "triggers"],
        default="",
        help="the run should then fail",
    )
    chosen = list(scenarios(parser.parse_args()))
    if any(each.broken == "admission" and each.tasks < TASKS_PER_CROWD for each in chosen):
        parser.error(f"a run of under {TASKS_PER_CROWD} tasks has no crowd, so admission would not matter")
    sys.exit(not all([judge(scenario) for scenario in chosen]))  # noqa: C419  Run them all.


main()
