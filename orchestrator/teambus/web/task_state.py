"""The client's view of a task, as the page is sent it. The page works out no status and no verdict by itself."""

from teambus import Approval, Question, TaskView, WaitView
from teambus.gateways.exact import exact_text
from teambus_protocol.schema.calls import Verdict
from teambus_protocol.schema.messages import Json


def task_state(view: TaskView) -> Json:
    """Leaves out the message and the result, which may be long, never change, and come as events."""
    waits = sorted([*view.ended_waits, *view.waits], key=lambda wait: wait.began_at)
    return {
        "type": "view",
        "task_id": view.task_id,
        "team": view.team,
        "session_id": view.session_id,
        "user_id": view.user_id,
        "status": view.status,
        "submitted_at": view.submitted_at,
        "start_at": view.start_at,
        "waits": [_wait(wait) for wait in waits],
        "failed_model_calls": view.failed_model_calls,
    }


def request_of(wait: Approval | Question) -> Json:
    """Returns what a person is asked."""
    common = {"id": wait.id, "agent_name": wait.agent_name, "user_id": wait.user_id, "warnings": wait.warnings}
    if isinstance(wait, Approval):
        call = {"tool": wait.tool, "arguments_text": exact_text(wait.arguments)}
        return common | call | {"kind": "approval", "began_at": wait.requested_at, "until": wait.expires_at}
    refused = {"refusals": wait.refusals, "refusal": wait.refusal}
    return common | refused | {"kind": "question", "began_at": wait.asked_at, "text": wait.text}


def shown_verdict(verdict: Verdict) -> Json:
    shown = {name: getattr(verdict, name) for name in ("approved", "reason", "expired", "by", "answer", "withdrawn")}
    return shown if verdict.arguments is None else shown | {"arguments_text": exact_text(verdict.arguments)}


def _wait(wait: WaitView) -> Json:
    names = "id", "kind", "step", "agent_name", "path", "said", "began_at", "ended_at", "until"
    shown = {name: getattr(wait, name) for name in names} | {"verdict": wait.verdict and shown_verdict(wait.verdict)}
    asked = wait.approval or wait.question
    return shown | request_of(asked) if asked else shown
