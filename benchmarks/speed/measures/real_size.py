"""The job of real size, beside the released teambus and agno."""

from statistics import mean, median

from benchmarks.speed import job, real_job
from benchmarks.speed.bus import Bus
from benchmarks.speed.deployment import NAME, SYSTEMS, THIS_TREE, Build, Deployment
from benchmarks.speed.figures import Findings, Row, Series, in_turn, number, ratio_row
from benchmarks.speed.peers import AGNO_STREAMED, AGNO_UNSTREAMED
from benchmarks.speed.release import released
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import System, Window, by_process, samples

TITLE = "Real size"


def deploy(stage: Stage, model: Model, bus: Bus, build: Build = THIS_TREE) -> Deployment:
    app, client = f"{SYSTEMS}.teambus_real_team:team", "teambus_real_client"
    return Deployment(stage, model, app, (bus.server,), client=client, build=build, **bus.env)


def converse(system: System, at_once: int, conversations: int) -> Window:
    """Whole conversations, so that early and late tasks count equally."""
    return system.run(at_once, tasks=conversations * real_job.CONVERSATION, conversation=real_job.CONVERSATION)


def measure(stage: Stage, sizes: Sizes) -> Findings:
    model, release, at_once = Model(stage, "--real-size"), released(), sizes.conversations_at_once
    teams = [deploy(stage, model, Bus(stage), build) for build in (THIS_TREE, release)]
    systems = [*teams, AGNO_STREAMED.start(stage, model), AGNO_UNSTREAMED.start(stage, model)]
    for system in systems:
        system.run(at_once, tasks=at_once * len(real_job.DESKS), conversation=len(real_job.DESKS))
    busy: dict[str, list[Window]] = {system.name: [] for system in systems}
    single: dict[str, list[Window]] = {system.name: [] for system in systems}
    for system in in_turn(systems, sizes.conversation_rounds):
        busy[system.name].append(converse(system, at_once, at_once))
        single[system.name].append(converse(system, 1, sizes.conversations_alone))

    cpu = Series(f"CPU per task, {at_once} at once (ms)", "lower", samples(busy, "cpu_ms"))
    rate = Series(f"Tasks per second, {at_once} at once", "higher", samples(busy, "rate"))
    latency = Series("Median latency, one at a time (ms)", "lower", samples(single, "latency_ms"))
    checked = sum(window.tasks for name in busy for window in (*busy[name], *single[name]))
    rows = [
        _against(cpu, release.name, 0.8),
        _against(cpu, AGNO_STREAMED.name, 0.3),
        _against(latency, AGNO_STREAMED.name, 0.8),
        _against(cpu, AGNO_UNSTREAMED.name),
        _against(latency, AGNO_UNSTREAMED.name),
        *(row for team in teams for row in by_process(f"{TITLE}: CPU per task of {team.name}", busy[team.name])),
        *(_request_size(name, windows) for name, windows in busy.items()),
        Row(f"{TITLE}: answers checked", f"{checked:,}, with exactly {job.MODEL_CALLS} model calls for each"),
    ]
    return Findings(rows, {"busy": busy, "single": single}, [cpu, rate, latency], "A job of real size")


def _against(series: Series, other: str, limit: float | None = None) -> Row:
    ours, theirs = (median(series.samples[name]) for name in (NAME, other))
    detail = f"{number(ours)} against {number(theirs)}"
    return ratio_row(f"{TITLE}: {series.title}, against {other}", ours, theirs, detail, "at most", limit)


def _request_size(name: str, windows: list[Window]) -> Row:
    size, messages = mean(w.bytes_per_call for w in windows), mean(w.messages_per_call for w in windows)
    return Row(f"{TITLE}: mean model request of {name}", f"{size:,.0f} bytes in {number(messages)} messages")
