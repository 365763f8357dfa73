"""The job of real size on a model that streams at a pace, beside the released teambus and three other systems."""

from statistics import mean, median

from benchmarks.speed import job, real_job
from benchmarks.speed.bus import Bus
from benchmarks.speed.deployment import NAME, SYSTEMS, THIS_TREE, Build, Deployment
from benchmarks.speed.durable_peers import DURABLE_PEERS
from benchmarks.speed.figures import Findings, Row, Series, in_turn, number, ratio_row, spread
from benchmarks.speed.peers import AGNO_STREAMED
from benchmarks.speed.release import released
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import System, Window, by_process, samples
from tests.support.nats_versions import nats_2_10

TITLE = "Real size"
PACE_SECONDS = 0.01
SYNCING = f"{NAME}, syncing"
INSTANT = "{}, with an instant model"


def deploy(stage: Stage, model: Model, bus: Bus, build: Build = THIS_TREE) -> Deployment:
    app, client = f"{SYSTEMS}.teambus_real_team:team", "teambus_real_client"
    return Deployment(stage, model, app, (bus.server,), client=client, build=build, **bus.env)


def converse(system: System, at_once: int, conversations: int) -> Window:
    """Whole conversations, so that early and late tasks count equally."""
    return system.run(at_once, tasks=conversations * real_job.CONVERSATION, conversation=real_job.CONVERSATION)


def measure(stage: Stage, sizes: Sizes) -> Findings:
    release, at_once, binary = released(), sizes.conversations_at_once, nats_2_10()

    def both_releases_and_agno(model: Model) -> list[System]:
        ours = [deploy(stage, model, Bus(stage, binary), build) for build in (THIS_TREE, release)]
        return [*ours, AGNO_STREAMED.start(stage, model)]

    instant = both_releases_and_agno(Model(stage, "--real-size"))
    for system in instant:
        system.name = INSTANT.format(system.name)
    model = Model(stage, "--real-size", f"--pace={PACE_SECONDS}")
    syncing = deploy(stage, model, Bus(stage, binary, syncs=True))
    syncing.name = SYNCING
    paced = [*both_releases_and_agno(model), syncing, *(peer.start(stage, model) for peer in DURABLE_PEERS)]

    systems, desks = [*paced, *instant], len(real_job.DESKS)
    for system in systems:
        system.run(at_once, tasks=at_once * 2, conversation=2)
    busy: dict[str, list[Window]] = {system.name: [] for system in systems}
    single: dict[str, list[Window]] = {system.name: [] for system in systems}
    for system in in_turn(systems, sizes.conversation_rounds):
        busy[system.name].append(converse(system, at_once, at_once))
        single[system.name].append(system.run(1, tasks=desks, conversation=desks))

    cpu, latency = samples(busy, "cpu_ms"), samples(single, "latency_ms")
    checked = sum(window.tasks for name in busy for window in (*busy[name], *single[name]))
    rows = [
        _cpu_against(cpu, release.name, 0.6),
        _cpu_against(cpu, INSTANT.format(release.name), 1),
        *(_cpu_against(cpu, peer.name) for peer in (AGNO_STREAMED, *DURABLE_PEERS)),
        _bytes_against_agno(busy),
        *(
            Row(f"{TITLE}: {each.name}", f"{spread(cpu[each.name], 'ms of CPU')}; {spread(latency[each.name], 'ms')}")
            for each in instant
        ),
        *(row for name in (NAME, release.name) for row in by_process(f"{TITLE}: CPU per task of {name}", busy[name])),
        *(_request_size(system.name, busy[system.name]) for system in paced),
        Row(f"{TITLE}: answers checked", f"{checked:,}, with exactly {job.MODEL_CALLS} model calls for each"),
    ]
    series = [
        Series(title, "lower", {system.name: values[system.name] for system in paced if system.name != release.name})
        for title, values in ((f"CPU per task, {at_once} at once (ms)", cpu), ("Latency, one at a time (ms)", latency))
    ]
    return Findings(rows, {"busy": busy, "single": single}, series, "A job of real size")


def _cpu_against(cpu: dict[str, list[float]], other: str, limit: float | None = None) -> Row:
    ours, theirs = median(cpu[NAME]), median(cpu[other])
    detail = f"{number(ours)} against {number(theirs)} ms"
    return ratio_row(f"{TITLE}: CPU per task, against {other}", ours, theirs, detail, "at most", limit)


def _bytes_against_agno(busy: dict[str, list[Window]]) -> Row:
    calls = real_job.CONVERSATION * job.MODEL_CALLS
    ours, theirs = (mean(w.bytes_per_call for w in busy[name]) * calls / 1000 for name in (NAME, AGNO_STREAMED.name))
    title = f"{TITLE}: bytes that {real_job.CONVERSATION} tasks send the model, against agno"
    return ratio_row(title, ours, theirs, f"{number(ours)} against {number(theirs)} kB", "at most", 3)


def _request_size(name: str, windows: list[Window]) -> Row:
    size, messages = mean(w.bytes_per_call for w in windows), mean(w.messages_per_call for w in windows)
    return Row(f"{TITLE}: mean model request of {name}", f"{size:,.0f} bytes in {number(messages)} messages")
