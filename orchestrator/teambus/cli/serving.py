"""Commands that run a team's processes."""

import contextlib
import dataclasses
import os
import shutil
from pathlib import Path
from typing import Annotated

import anyio
import typer

from teambus import Client
from teambus.cli.console import (
    AppName,
    AsJson,
    Labels,
    Nats,
    Timeout,
    User,
    check_address,
    command,
    labels_from,
    message_from,
    say,
)
from teambus.cli.tasks import Attach, SessionId, TaskId, report
from teambus.local.forks import early_forks
from teambus.local.health import NO_BUS, Health
from teambus.local.signals import stop_on_signals
from teambus.local.watchdog import Watchdog
from teambus.serve import processes
from teambus.serve.app import App
from teambus.serve.launch import Launch, Options
from teambus.serve.plan import Plan
from teambus_protocol.schema.attachments import check_attachments
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import new_id
from teambus_protocol.schema.limits import check_message
from teambus_protocol.schema.text import without_credentials
from teambus_protocol.telemetry.logs import LEVEL_VARIABLE

Services = Annotated[
    list[str] | None,
    typer.Option("--serve", metavar="APP", help="Also serve this agent to the whole bus, as `worker` would."),
]
Reset = Annotated[bool, typer.Option("--reset-team", help="Forget members that were added or removed live.")]
HealthPort = Annotated[int | None, typer.Option(min=1, max=65535, metavar="P", help="Serve /healthz on this port.")]
HealthHost = Annotated[str, typer.Option(metavar="ADDRESS", callback=check_address, help="Where /healthz listens.")]
LOOPBACK = "127.0.0.1"


def init(folder: Annotated[Path, typer.Argument(help="It is made if need be.")] = Path()) -> None:
    """Write the starter example, a help desk, into a folder."""
    starter = Path(__file__).parent.parent / "starter"
    files = [file.relative_to(starter) for file in starter.rglob("*.*") if "__pycache__" not in file.parts]
    if taken := [str(file) for file in files if (folder / file).exists()]:
        raise InvalidInput(f"{folder} already has {', '.join(taken)}, so nothing was written. Name another folder.")
    try:
        for file in files:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(starter / file, folder / file)
    except OSError as error:
        raise InvalidInput(f"Cannot write to {folder}: {error.strerror}. Name another folder.") from None
    say(f"Wrote the help desk to {folder}. It needs the 'embeddings' extra. In that folder, try:")
    say('  teambus run helpdesk.py --serve shipping.py "Where is my order 1042?"')


@command
async def run(
    app: AppName,
    text: Annotated[str, typer.Argument(help="The task; - reads it from stdin.")],
    session: SessionId = None,
    id: TaskId = None,
    user: User = None,
    label: Labels = None,
    attach: Attach = None,
    serve: Services = None,
    timeout: Timeout = None,
    reset_team: Reset = False,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """Start everything, run one task, and stop everything."""
    message, labels, attachments = message_from(text), labels_from(label), check_attachments(attach or ())
    if not attachments:
        check_message(message)
    team = App(app).team()
    task_id = new_id() if id is None else id
    client = Client(nats)  # It checks the task now, and finds the bus once the team is up.
    events = client.stream(
        team.name,
        message,
        session_id=session,
        task_id=task_id,
        user_id=user,
        labels=labels,
        attachments=attachments,
        timeout=timeout,
    )
    launch = Launch(Plan(team), Options(url=nats, app=app, services=serve or (), reset=reset_team), early_forks())
    await launch.start()
    try:
        await report(events, as_json, stops_team=True)
    except anyio.get_cancelled_exc_class():  # Ctrl-C. On a shared bus the task would otherwise go on unseen.
        with anyio.move_on_after(2, shield=True), contextlib.suppress(InvalidInput):
            await client.task(task_id).cancel()
        raise
    finally:
        try:
            await client.close()
        finally:
            await launch.stop()


@command
async def up(
    app: AppName,
    replicas: Annotated[int, typer.Option(min=1, help="Processes for the coordinator and for each agent.")] = 1,
    serve: Services = None,
    reset_team: Reset = False,
    reload: Annotated[bool, typer.Option("--reload", help="Restart them when a Python file changes.")] = False,
    ready_fd: Annotated[int | None, typer.Option(hidden=True)] = None,
    successor: Annotated[bool, typer.Option(hidden=True)] = False,
    health_port: HealthPort = None,
    health_host: HealthHost = LOOPBACK,
    nats: Nats = None,
) -> None:
    """Start the coordinator and a process for each local agent, and restart any that die."""
    os.environ.setdefault(LEVEL_VARIABLE, "info")
    health, watchdog = Health(), Watchdog(ends_process=False)
    if reload:
        from teambus.serve.reload import Reloader

        early_forks().close()
        os.environ.update({"NATS_URL": nats} if nats else {})  # Any user can read a command line.
        arguments = [f"--replicas={replicas}", *(f"--serve={each}" for each in serve or ())]
        reloader = Reloader([*arguments, *["--reset-team"] * reset_team, "--", app], say)
        with health.served(health_host, health_port):
            raise typer.Exit(await reloader.run([app, *(serve or ())], nats, health))
    plan, options = App(app).plan(), Options.for_serving(nats, app, serve or (), replicas, reset_team)
    launch = Launch(plan, dataclasses.replace(options, is_successor=successor), early_forks())
    with health.served(health_host, health_port):
        await launch.start()
        try:
            stop = stop_on_signals()
            health.checks = [watchdog.problem, lambda: None if launch.link.connected else NO_BUS]
            _ready(f"team {plan.spec.name}", launch.settings.url)
            if ready_fd is not None:  # Our parent is `up --reload`.
                os.write(ready_fd, b"!")
            with watchdog.watching():
                await stop.wait()
        finally:
            await launch.stop()


@command
async def coordinator(
    app: AppName,
    reset_team: Reset = False,
    health_port: HealthPort = None,
    health_host: HealthHost = LOOPBACK,
    nats: Nats = None,
) -> None:
    """Run one coordinator of a team."""
    os.environ.setdefault(LEVEL_VARIABLE, "info")
    with (health := Health()).served(health_host, health_port):
        await processes.run_coordinator(App(app).plan(), nats, reset=reset_team, ready=_ready, health=health)


@command
async def worker(
    app: AppName,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Which member to serve, if APP is a team.")] = None,
    health_port: HealthPort = None,
    health_host: HealthHost = LOOPBACK,
    nats: Nats = None,
) -> None:
    """Run one worker of an agent."""
    os.environ.setdefault(LEVEL_VARIABLE, "info")
    with (health := Health()).served(health_host, health_port):
        await processes.run_worker(App(app).worker_job(agent), nats, ready=_ready, health=health)


def _ready(what: str, urls: str) -> None:
    bus = ",".join(without_credentials(url if "://" in url else f"nats://{url}") for url in urls.split(","))
    say(f"teambus: {what} is ready on {bus}")
