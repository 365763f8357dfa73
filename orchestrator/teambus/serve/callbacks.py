"""Calling a team's callbacks in the process that started the team."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
import msgspec
from nats.aio.msg import Msg

from teambus.local.loop import spawn
from teambus.serve.notices import Notifier
from teambus.serve.plan import Plan
from teambus_protocol.bus.connection import Bus
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.errors import ToolError
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import team_keys
from teambus_protocol.telemetry.logs import log
from teambus_worker.tools.invoke import invoke

CALLBACK_SECONDS = 10
BACKLOG = 10_000


@contextlib.asynccontextmanager
async def calling_back(bus: Bus, plan: Plan) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        if plan.on_agent_changed:
            await stack.enter_async_context(_telling_of_changes(bus, plan.spec.name, plan.on_agent_changed))
        if plan.on_task_finished:
            await stack.enter_async_context(
                Notifier(Store(bus), plan.spec, plan.on_task_finished, plan.typed).running()
            )
        yield


@contextlib.asynccontextmanager
async def _telling_of_changes(bus: Bus, team: str, callback: Callable[[Event], Any]) -> AsyncIterator[None]:
    """Best effort, in the order of the changes, and off every task's path. Of several replicas, one is called."""
    send, waiting = anyio.create_memory_object_stream[Event](BACKLOG)

    async def heard(message: Msg) -> None:
        if message.subject.endswith((".transfer", ".agent_changed")):
            with contextlib.suppress(anyio.WouldBlock, msgspec.DecodeError):
                send.send_nowait(msgspec.json.decode(message.data, type=Event))

    async def call() -> None:
        with waiting:
            async for event in waiting:
                with anyio.move_on_after(CALLBACK_SECONDS) as timer, contextlib.suppress(ToolError):
                    await invoke(functools.partial(callback, event), users_own=True)
                if timer.cancelled_caught:
                    log().warning("on_agent_changed took too long", session=event.session_id, task=event.task_id)

    calling = spawn(call())
    try:
        async with send, bus.subscribed(bus.names.event(team_keys(team), "*"), heard, group="on_agent_changed"):
            yield
        with anyio.move_on_after(1):
            await calling.wait()
    finally:
        calling.cancel()
