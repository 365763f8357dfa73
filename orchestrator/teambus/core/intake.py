"""Checking a queued message at the moment that it would start a task, or join one."""

import msgspec
from msgspec.structs import replace

from teambus.core.decision import Decision
from teambus.core.policy import refusal
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import Submit
from teambus_protocol.schema.limits import MAX_BODY_BYTES
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.results import Failure, Result


def turn_away(d: Decision, submit: Submit) -> bool:
    """Fails its task if the message may not come in, and says whether it did."""
    team, banned = d.team, d.state.memory.banned
    result = Result(status="failed", task_id=submit.task_id, session_id=d.session_id)
    request = d.text_of(submit.request) if team.policy.checks_input else submit.message
    if banned or not (request or submit.parts) or not d.allows("input", request):
        error = Failure("policy", "The session is banned.") if banned else refusal(d, "input", request)
        name = d.state.active(team).name
        d.record(c.TaskFinished(replace(result, error=error, content=team.policy.ban_message, agent_name=name)))
    elif too_large := _context_too_large(d.state.memory.context, submit.options.context):
        d.record(c.TaskFinished(replace(result, error=too_large)))
    else:
        return False
    return True


def _context_too_large(context: Json, added: Json) -> Failure | None:
    if not (context and added) or (size := len(msgspec.json.encode(context | added))) <= MAX_BODY_BYTES:
        return None
    cause = f"With this task's context, the session's would be {size:,} bytes, and the limit is 16 MiB."
    return Failure("limit", f"{cause} The task was not run. Put the data in a file and pass its path.")
