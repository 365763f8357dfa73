"""Commands that run a team's processes."""

import contextlib
import math
import os
import shutil
from pathlib import Path
from typing import Annotated

import anyio
import typer

from teambus.cli.console import AppName, AsJson, Labels, Nats, Timeout, command, labels_from, message_from, say
from teambus.cli.tasks import Attach, SessionId, TaskId, report
from teambus.client import locate
from teambus.client.handle import TaskHandle
from teambus.client.link import Link
from teambus.client.locate import DEFAULT_FOLDER, find_bus, require_bus
from teambus.client.submit import Submission
from teambus.coordinator.define import define, meet_remote_agents
from teambus.local import jobs
from teambus.local.forks import early_forks
from teambus.local.jobs import Job
from teambus.local.loop import first_error
from teambus.local.signals import stop_on_signals
from teambus.serve.app import App
from teambus.serve.callbacks import calling_back
from teambus.serve.launch import Launch, Options
from teambus.serve.plan import Plan
from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.attachments import check_attachments
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_message
from teambus_protocol.schema.text import without_credentials
from teambus_protocol.telemetry.logs import LEVEL_VARIABLE

Services = Annotated[
    list[str] | None,
    typer.Option("--serve", metavar="APP", help="Also serve this agent to the whole bus, as `worker` would."),
]
Reset = Annotated[bool, typer.Option("--reset-team", help="Forget members that were added or removed live.")]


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
    task = Submission(team.name, message, session, id, labels=labels, attachments=attachments)
    launch = Launch(Plan(team), Options(url=nats, app=app, services=serve or (), reset=reset_team), early_forks())
    await launch.start()
    try:
        await report(task.follow(launch.link, detailed=True, timeout=timeout), as_json, stops_team=True)
    except anyio.get_cancelled_exc_class():  # Ctrl-C. On a shared bus the task would otherwise go on unseen.
        with anyio.move_on_after(2, shield=True), contextlib.suppress(InvalidInput):
            await TaskHandle(launch.link, task.task_id).cancel()
        raise
    finally:
        await launch.stop()


@command
async def up(
    app: AppName,
    replicas: Annotated[int, typer.Option(min=1, help="Processes for the coordinator and for each agent.")] = 1,
    serve: Services = None,
    reset_team: Reset = False,
    nats: Nats = None,
) -> None:
    """Start the coordinator and a process for each local agent, and restart any that die."""
    os.environ.setdefault(LEVEL_VARIABLE, "info")
    plan = App(app).plan()
    options = Options(nats, app, serve or (), replicas, DEFAULT_FOLDER, reset_team, patient=True, grace=math.inf)
    launch = Launch(plan, options, early_forks())
    await launch.start()
    try:
        stop = stop_on_signals()
        _ready(f"team {plan.spec.name}", launch.settings)
        await stop.wait()
    finally:
        await launch.stop()


@command
async def coordinator(app: AppName, reset_team: Reset = False, nats: Nats = None) -> None:
    """Run one coordinator of a team."""
    os.environ.setdefault(LEVEL_VARIABLE, "info")
    plan = App(app).plan()
    settings = await _wait_for_bus(nats)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((link := Link(settings)).aclose)
        store = await link.store()
        await define(store, plan.spec, reset=reset_team)
        with first_error():
            await meet_remote_agents(store, await link.team(plan.spec.name), insist=False)
        if plan.on_agent_changed:
            await stack.enter_async_context(calling_back(store.bus, plan.spec.name, plan.on_agent_changed))
        else:
            await link.aclose()
        await _serve(plan.coordinator, settings)


@command
async def worker(
    app: AppName,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Which member to serve, if APP is a team.")] = None,
    nats: Nats = None,
) -> None:
    """Run one worker of an agent."""
    os.environ.setdefault(LEVEL_VARIABLE, "info")
    job = App(app).worker_job(agent)
    job.check()
    await _serve(job, await _wait_for_bus(nats))


async def _serve(job: Job, settings: Settings) -> None:
    def ready() -> None:
        jobs.settle_memory()
        _ready(job.label, settings)

    locate.in_use.append(settings)
    await jobs.serve(job, settings, stop_on_signals(), ready)


async def _wait_for_bus(url: str | None) -> Settings:
    """`teambus up` may have been started just before us."""
    with anyio.move_on_after(2):
        while find_bus(url) is None:
            await anyio.sleep(0.1)
    return require_bus(url)


def _ready(what: str, settings: Settings) -> None:
    bus = ",".join(without_credentials(url if "://" in url else f"nats://{url}") for url in settings.url.split(","))
    say(f"teambus: {what} is ready on {bus}")
