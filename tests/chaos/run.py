"""One run: start everything, inject the faults under load, and gather what the checker needs."""

import asyncio
import contextlib
import random
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from teambus import BusUnavailable, Client
from teambus_protocol.bus.streams import ensure_streams
from tests.chaos import checker, plan, records, replays, steering, system, triggers
from tests.chaos.faults import Faults
from tests.chaos.model import Model
from tests.support.commands import Commands, descendants, is_running
from tests.support.disks import can_make_disks, small_disk
from tests.support.model_server import ModelServer

STORAGE = 2 * 10**9
ORDERS = {"name": "ORDERS", "subjects": ["orders.>"], "duplicate_window": 3600 * 10**9}
SECONDS_PER_FAULT = 1.2
SECONDS_PER_LONE_KILL = 11
SECONDS_TO_FINISH = 120
SECONDS_FOR_A_LATE_TASK = 0.05
"""Tasks come faster than a system under faults can finish them."""


@dataclass(frozen=True)
class Scenario:
    seed: int
    tasks: int
    faults: int
    binary: Path
    nodes: int = 1
    lone_kills: tuple[str, ...] = ()
    """These come first, one at a time, so that the recovery from each can be timed."""
    broken: str = ""
    coordinators: int = 2
    """For each team."""
    first_faults: tuple[str, ...] = ()
    """For a run that is too short to be sure of drawing them."""


async def run(scenario, folder):
    with (
        small_disk(folder / "disk", 4000)
        if scenario.nodes == 1 and can_make_disks()
        else contextlib.nullcontext() as disk,
        system.servers(folder / "disk", scenario.binary, scenario.nodes) as nodes,
        ModelServer((model := Model(folder)).reply) as server,
    ):
        environment = {
            "CHAOS_FOLDER": str(folder),
            "CHAOS_MODEL": server.url,
            "CHAOS_BREAK": scenario.broken,
            "TEAMBUS_STREAM_REPLICAS": str(scenario.nodes),
            "TEAMBUS_STORAGE": str(STORAGE),
            "TEAMBUS_LOG": "warning",
        }
        url = ",".join(node.url for node in nodes)
        async with await _connected(url) as client:
            store = await client._link.store(patient=True)
            await store.api("STREAM.CREATE.ORDERS", ORDERS | {"num_replicas": scenario.nodes})
            counted = await _under_faults(scenario, folder, nodes, disk, environment, client, store, model)
            events = [msgspec.to_builtins(event) for team in plan.TEAMS async for event in client.events(team)]
            of_triggers = [msgspec.to_builtins(event) async for event in client.events(triggers.TEAM)]
            replayed = await asyncio.to_thread(replays.of_every_team, folder, environment | {"NATS_URL": url})
        (folder / "events").write_bytes(msgspec.json.Encoder().encode_lines(events + of_triggers))
        orphans = await asyncio.to_thread(_orphans_of_a_killed_launcher, folder, environment)
    sessions = [tasks for _, tasks in plan.sessions(str(scenario.seed), scenario.tasks)]
    chats = steering.chats(str(scenario.seed), scenario.tasks)
    rows = records.read(folder)
    return checker.Run(sessions, chats, rows, events, server.rejections, orphans, counted, of_triggers, replayed)


async def _connected(url):
    """A new cluster has no JetStream until it has chosen a leader."""
    async with asyncio.timeout(60):
        while True:
            with contextlib.suppress(BusUnavailable):
                return await Client(url).__aenter__()


async def _under_faults(scenario, folder, nodes, disk, environment, reader, store, model):
    """Returns the input tokens that teambus has counted for each user."""
    storm = scenario.faults * SECONDS_PER_FAULT
    seconds = len(scenario.lone_kills + scenario.first_faults) * SECONDS_PER_LONE_KILL + storm
    members = [
        system.Member(name, ["teambus", *arguments], folder / f"{name} {replica}.log", environment)
        for name, arguments in system.SERVICES.items()
        for replica in range(scenario.coordinators if name.startswith("coordinator") else 2)
    ]
    async with asyncio.TaskGroup() as group:
        running = [group.create_task(member.keep_running(nodes)) for member in members]
        await asyncio.wait_for(asyncio.gather(*(member.ready.wait() for member in members)), 120)
        await ensure_streams(store)  # So that it fills them no further than the processes would.
        arguments = ["tests.chaos.load", scenario.seed, scenario.tasks, time.time(), seconds]
        members.append(client := system.Member("client", arguments, folder / "client.log", environment))
        running.append(group.create_task(client.keep_running(nodes)))

        faults = Faults(random.Random(scenario.seed), folder, members, nodes, disk, store, model)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds + SECONDS_TO_FINISH + scenario.tasks * SECONDS_FOR_A_LATE_TASK):
                await asyncio.sleep(3)
                for kind in scenario.lone_kills:
                    await asyncio.gather(faults.one(kind, alone=True), asyncio.sleep(SECONDS_PER_LONE_KILL))
                for kind in scenario.first_faults:
                    await faults.one(kind)
                    await asyncio.sleep(SECONDS_PER_FAULT)
                await faults.inject(scenario.faults, storm - 3)
                await client.done.wait()
                await _let_triggers_settle(reader, folder)
        counted = {row.key: row.input_tokens for row in await reader.usage(by="user")}
        for task in running:
            task.cancel()
    return counted


async def _let_triggers_settle(client, folder):
    """Waits until no message, no task but a tick's, and then no notice is left."""

    async def backlogs(kind):
        views = [view for team in (*plan.TEAMS, triggers.TEAM) for view in await client.triggers(team)]
        return any(view.backlog != 0 for view in views if view.kind == kind)

    async def has_work():
        if await backlogs("subscription"):
            return True
        for status in "running", "scheduled", "queued", "running":  # A task that runs can submit another.
            if any([row.message != "tick" async for row in client.tasks(triggers.TEAM, status=status)]):
                return True
        return False

    while await has_work() or await has_work():
        await asyncio.sleep(0.5)
    up_to = time.time()
    while await backlogs("notices"):
        await asyncio.sleep(0.2)
    records.note("settled", folder, up_to=up_to, set_aside=(await client.triggers(triggers.TEAM))[1].set_aside)


def _orphans_of_a_killed_launcher(folder, environment):
    commands = Commands(folder)
    up = commands.start(
        "up", f"{system.APP}:swarm", env=environment | {"NATS_URL": None, "TEAMBUS_STREAM_REPLICAS": None}
    )
    children = descendants(up.pid)
    commands.close()
    give_up = time.monotonic() + 5
    while (left := [command for pid, command in children.items() if is_running(pid)]) and time.monotonic() < give_up:
        time.sleep(0.05)
    return left
