"""Telling plain subscribers, the log and any tracer what was just stored."""

import msgspec
from msgspec.structs import replace

from teambus.core.fold import apply
from teambus.core.state import UNSTORED, State
from teambus_protocol.bus.connection import Bus
from teambus_protocol.schema.changes import Entry, TaskFinished, TurnEnded
from teambus_protocol.schema.events import Event
from teambus_protocol.telemetry.logs import log
from teambus_protocol.telemetry.trace_ids import Traced
from teambus_protocol.telemetry.tracing import spans

_LOGGED = {
    "task_finished",
    "transfer",
    "delegation",
    "agent_changed",
    "approval_requested",
    "question_asked",
    "recovery",
}
_encode = msgspec.json.Encoder().encode


async def publish_event(bus: Bus, key: str, event: Event) -> None:
    if not await bus.can_send(len(data := _encode(event))):
        data = _encode(_without_bodies(event))
    if await bus.can_send(len(data)):
        await bus.publish(bus.names.event(key, event.type), data)
    if event.type in _LOGGED:
        _log(event)


def trace(key: str, state: State, entry: Entry) -> None:
    """Sends the spans of the turns and tasks that the entry ends. `state` is the one before it."""
    if tracer := spans():
        for change in entry.changes:
            if task := state.task:
                traced = Traced(state.incarnation(key), entry.session_id, task.id, task.options.trace, state.owner)
                if isinstance(change, TurnEnded) and (turn := task.threads[change.thread].turn):
                    tracer.turn(traced, turn.number, turn.agent_name, change.recoveries, turn.opened, entry.at)
                elif isinstance(change, TaskFinished) and change.result.task_id == task.id:
                    tracer.task(traced, entry.team, change.result, task.started, entry.at)
            state = apply(state, change, UNSTORED, 0)


def _without_bodies(event: Event) -> Event:
    result = event.result and replace(event.result, content="", output=None, member_responses=[], error=None)
    return replace(event, content=None, arguments=None, reason=None, error=None, result=result, truncated=True)


def _log(event: Event) -> None:
    fields = {"agent": event.agent_name or event.from_agent, "to_agent": event.to_agent, "approval": event.approval_id}
    fields["question"] = event.question_id
    if result := event.result:
        fields |= {"status": result.status, "code": result.error.code if result.error else None}
    known = {name: value for name, value in fields.items() if value}
    log().info(event.type.replace("_", " "), session=event.session_id, task=event.task_id, **known)
