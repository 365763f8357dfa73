"""Telling plain subscribers, and the log, what was just stored."""

import msgspec
from msgspec.structs import replace

from teambus_protocol.bus import Bus
from teambus_protocol.changes import Entry
from teambus_protocol.events import Event, events_of
from teambus_protocol.logs import log

_LOGGED = {"task_started", "task_finished", "transfer", "delegation", "agent_changed", "approval_requested", "recovery"}
_encode = msgspec.json.Encoder().encode


async def publish_events(bus: Bus, key: str, seq: int, entry: Entry) -> None:
    for event in events_of(seq, entry):
        data = _encode(event)
        if len(data) > bus.max_payload:
            data = _encode(_without_bodies(event))
        if len(data) <= bus.max_payload:
            await bus.publish(bus.names.event(key, event.type), data)
        if event.type in _LOGGED:
            _log(event)


def _without_bodies(event: Event) -> Event:
    result = event.result and replace(event.result, content="", output=None, member_responses=[], error=None)
    return replace(event, content=None, arguments=None, reason=None, error=None, result=result, truncated=True)


def _log(event: Event) -> None:
    fields = {"agent": event.agent_name or event.from_agent, "to_agent": event.to_agent, "approval": event.approval_id}
    if result := event.result:
        fields |= {"status": result.status, "code": result.error.code if result.error else None}
    known = {name: value for name, value in fields.items() if value}
    log().info(event.type.replace("_", " "), session=event.session_id, task=event.task_id, **known)
