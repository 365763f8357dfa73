"""The cost of syncing every write to disk, and of three replicas."""

import json
from pathlib import Path
from typing import Any

from benchmarks.speed.deployment import APP, SERVER, Deployment
from benchmarks.speed.figures import Findings, Row, in_turn, spread
from benchmarks.speed.job import Failed
from benchmarks.speed.machine import nats_version
from benchmarks.speed.processes import Child
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import AT_ONCE, Window
from tests.support.cluster import see_all_join
from tests.support.nats_server import free_port
from tests.support.nats_versions import nats_2_10


def measure(stage: Stage, sizes: Sizes) -> Findings:
    """All three use one version of the server, so that only the setting differs."""
    model, binary = Model(stage), nats_2_10()
    teams = {
        "one server, default sync": _on_one_server(stage, model, binary),
        "`sync_interval: always`": _on_one_server(stage, model, binary, sync_interval="always"),
        "three replicas on this one machine": _on_cluster(stage, model, binary),
    }
    for team in teams.values():
        team.run(AT_ONCE, seconds=sizes.busy_seconds / 2)
    busy: dict[str, list[Window]] = {name: [] for name in teams}
    single: dict[str, list[Window]] = {name: [] for name in teams}
    for name in in_turn(list(teams), sizes.repeats):
        busy[name].append(teams[name].run(AT_ONCE, seconds=sizes.busy_seconds))
        single[name].append(teams[name].run(1, seconds=sizes.single_seconds))
    rows = [
        Row(
            f"NATS {nats_version(binary)}, {name}",
            f"{spread((window.cpu_ms for window in busy[name]), 'ms of CPU per task')} and "
            f"{spread((window.rate for window in busy[name]), 'tasks per second')} at {AT_ONCE} at once; "
            f"{spread((window.latency_ms for window in single[name]), 'ms')} one at a time",
        )
        for name in teams
    ]
    return Findings(rows, {"busy": busy, "single": single})


def _on_one_server(stage: Stage, model: Model, binary: Path, **jetstream: str) -> Deployment:
    port = free_port()
    server = _server(stage, stage.folder(), binary, port, jetstream)
    return Deployment(stage, model, APP, (server,), NATS_URL=_url(port))


def _on_cluster(stage: Stage, model: Model, binary: Path) -> Deployment:
    clients, routes = ([free_port() for _ in range(3)] for _ in range(2))
    folders, servers = [stage.folder() for _ in clients], list[Child]()
    running = stage.enter_context(Stage())

    def start_all() -> None:
        servers.clear()
        for folder, port, route in zip(folders, clients, routes, strict=True):
            cluster = {"name": "bench", "listen": f"127.0.0.1:{route}", "routes": [_url(other) for other in routes]}
            servers.append(_server(running, folder, binary, port, {}, server_name=f"n{port}", cluster=cluster))

    start_all()
    see_all_join(folders, running.close, start_all)
    urls = ",".join(map(_url, clients))
    team = Deployment(stage, model, APP, tuple(servers), NATS_URL=urls, TEAMBUS_STREAM_REPLICAS="3")
    if {stream.config.num_replicas for stream in team.streams()} != {3}:
        raise Failed("Not every stream has three replicas.")
    return team


def _server(stage: Stage, folder: Path, binary: Path, port: int, jetstream: dict[str, str], **config: Any) -> Child:
    config |= {"listen": f"127.0.0.1:{port}", "jetstream": {"store_dir": str(folder), **jetstream}}
    (folder / "nats.conf").write_text(json.dumps(config, indent=1))
    server = stage.start(SERVER, [binary, "-c", "nats.conf"], folder)
    server.wait_for_log("Server is ready")
    return server


def _url(port: int) -> str:
    return f"nats://127.0.0.1:{port}"
