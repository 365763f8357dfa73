"""`teambus doctor`: what is wrong with the bus, the agents or the model, and what to do about it."""

import functools
import os
from collections.abc import AsyncIterator
from typing import Annotated

import aiohttp
import anyio
import typer

from teambus.cli.account import check_account
from teambus.cli.console import AsJson, Nats, command, print_json
from teambus.cli.findings import Finding
from teambus.client.link import Link
from teambus.serve.app import App
from teambus_protocol.bus import presence
from teambus_protocol.bus.clock import clock_problem
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.errors import TeambusError, Unavailable
from teambus_protocol.schema.messages import ToolSpec, UserMessage
from teambus_protocol.schema.text import printable, without_credentials
from teambus_protocol.storage.registry import Registry
from teambus_worker.agent.model_agent import ModelAgent
from teambus_worker.models.base import Model, ModelRequest, Unshown
from teambus_worker.models.choice import resolve_model
from teambus_worker.models.scripted import ScriptedModel
from teambus_worker.models.semantic import SemanticRouter

MODEL_SECONDS = 120


@command
async def doctor(
    app: Annotated[str | None, typer.Argument(metavar="[APP]", help="Try its models, not TEAMBUS_MODEL.")] = None,
    monitor: Annotated[str | None, typer.Option(metavar="URL", help="The server's, to check disk sync.")] = None,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """Check the bus, each agent's liveness, and whether the model really calls tools."""
    status = 0
    for failure_status, findings in ((3, _check_bus(nats, monitor, app)), (1, _check_models(app))):
        async for finding in findings:
            if as_json:
                print_json(finding)
            else:
                print(printable(f"{finding.status:<8} {finding.check}: {finding.detail}"), flush=True)
            status = status or (failure_status if finding.status == "failed" else 0)
    raise typer.Exit(status)


async def _check_bus(url: str | None, monitor: str | None, app: str | None) -> AsyncIterator[Finding]:
    link = Link(url)
    try:
        store = await link.store()
        yield Finding("bus", "ok", f"NATS {'.'.join(map(str, store.bus.server_version))}, with JetStream")
        yield await _check_sync(store, monitor)
        yield await _check_clock(store)
        workers = await presence.workers(store.bus)
        teams = await Registry(store).named_teams()
        planned = [App(app).plan().spec] if app else []
        async for finding in check_account(store, list({team.name: team for team in teams + planned}.values())):
            yield finding
        if not teams:
            yield Finding("teams", "warning", "none has started on this bus. Start one with `teambus up APP`")
        for team in teams:
            served = await link.has_coordinator(team.name)
            detail = "up" if served else "none is up. Start one with `teambus coordinator APP`"
            yield Finding(f"{team.name} coordinator", "ok" if served else "failed", detail)
            for member in team.agents():
                count = sum(member.queue in worker.queues for worker in workers)
                start = "teambus worker " + ("FILE.py:AGENT" if member.service_id else f"APP --agent {member.id}")
                detail = f"{count} up" if count else f"no worker is up, so its work waits. Start one with `{start}`"
                yield Finding(f"{team.name} agent {member.name}", "ok" if count else "failed", detail)
    except Unavailable as error:
        yield Finding("bus", "failed", str(error))
    finally:
        await link.aclose()


async def _check_clock(store: Store) -> Finding:
    try:
        problem = await clock_problem(store)
    except Unavailable as error:
        return Finding("clock", "warning", f"not known. {error}")
    return (
        Finding("clock", "failed", problem) if problem else Finding("clock", "ok", "no drift from the bus's was found")
    )


async def _check_sync(store: Store, monitor: str | None) -> Finding:
    finding = functools.partial(Finding, "disk sync")
    risk = "A killed process loses nothing, but a power cut can lose up to two minutes. To prevent that,"
    if store.bus.settings.syncs_each_write:
        return finding("ok", "every write is synced")
    if store.bus.server_version < (2, 10, 0):
        return finding("warning", f"{risk} use NATS 2.10 or later with `sync_interval: always`")
    if monitor is None:
        return finding("warning", "not known. Give --monitor http://HOST:8222, the server's http_port, to check it")
    try:
        async with aiohttp.request("GET", f"{monitor.rstrip('/')}/varz", timeout=aiohttp.ClientTimeout(3)) as response:
            if (await response.json())["jetstream"]["config"].get("sync_always"):
                return finding("ok", "every write is synced")
    except (aiohttp.ClientError, TimeoutError, KeyError, ValueError):
        remedy = "Set http_port on the server"
        return finding("failed", f"{without_credentials(monitor)} is no NATS monitoring port. {remedy}")
    return finding("warning", f"{risk} set `sync_interval: always` in the jetstream block")


async def _check_models(app: str | None) -> AsyncIterator[Finding]:
    if app is None and not os.environ.get("TEAMBUS_MODEL"):
        yield Finding("model", "warning", "none was tried. Set TEAMBUS_MODEL, or run `teambus doctor APP`")
        return
    agents = [job.agent for job in App(app).plan().workers] if app else []
    choices = {id(each.model): (f"model of {each.name}", each.model) for each in agents if isinstance(each, ModelAgent)}
    for check, choice in choices.values() if app else [("model", None)]:
        try:
            yield await _try_a_tool(check, resolve_model(choice))
        except TeambusError as error:
            yield Finding(check, "failed", str(error))


async def _try_a_tool(check: str, model: Model) -> Finding:
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    request = ModelRequest(
        system="Answer by calling a tool.",
        messages=(UserMessage("What is the weather in Oslo?"),),
        tools=(ToolSpec("get_weather", "Get the weather in a city.", parameters),),
        accepts=lambda name, arguments: name == "get_weather" and "city" in arguments,
    )
    await model.open()
    try:
        if isinstance(model, SemanticRouter | ScriptedModel):
            return Finding(check, "ok", f"{model.id} loads, and has no endpoint to try")
        with anyio.move_on_after(MODEL_SECONDS):
            reply = (await model.complete(request, Unshown())).message
            if any(request.accepts(call.name, call.arguments) for call in reply.calls):
                return Finding(check, "ok", f"{model.id} made a tool call")
            flags = "llama-server needs --jinja, and vLLM --enable-auto-tool-choice"
            remedy = f"Use a model that is trained for tools; {flags}"
            return Finding(check, "failed", f"{model.id} answered, and made no usable tool call. {remedy}")
        return Finding(check, "failed", f"{model.id} gave no reply in {MODEL_SECONDS} s. Check the server's load")
    finally:
        await model.close()
