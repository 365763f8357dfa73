"""Reading what formats 1 and 2 stored. It stays in the store as it was written, and no rule ever sees an old shape.

Each function takes a body as plain JSON, and gives it as today's format would have written it. An entry keeps its
changes in their places, since excerpts name messages by those.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from teambus_protocol.schema import wording
from teambus_protocol.schema.calls import ANSWER
from teambus_protocol.schema.changes import Entry
from teambus_protocol.schema.commands import Command
from teambus_protocol.schema.messages import Json, Message, unanswered
from teambus_protocol.schema.turns import Turn

_OPTIONS = ("context", "labels", "params", "priority", "nested", "trace")
_TRANSFER_NOT_MADE = "This transfer was not made:"
_WITHDRAWN_WAIT = '"message":"The workflow had cancelled it."'
_SHORTEST_JOURNAL_MARGIN = 30


def entry(old: Json, version: int) -> Json:
    """Its snapshot is of an old state, and is dropped, unless it is all that is left of a deleted session."""
    changes, snapshot = old.get("changes", []), old.pop("snapshot", None)
    if any(change["type"] == "session_deleted" for change in changes):
        if version == 1:  # Its snapshot was taken after the entry.
            snapshot["state"]["deletions"] -= 1
            changes = [{"type": "session_deleted"}]
        old["snapshot"] = snapshot
    step_names = {
        (change["thread"], call_id): name
        for change in changes
        for call_id, name in (change.get("names") or change.get("under_way") or {}).items()
    }
    changes = [_change(change, step_names) for change in changes]
    return old | {"changes": changes, "base": 0, "is_format_1": version == 1}


def command(old: Json, _version: int) -> Json:
    action = old["action"]
    if action["type"] == "submit":
        return old | {"action": _with_options(action)}
    return old | {"action": _begin(action)} if action["type"] == "begin" else old


def turn(old: Json, _version: int) -> Json:
    steps = {id: _member_call(id) | _as_step(name) for id, name in old.get("under_way", {}).items()}
    calls = _decided(old.get("verdicts", {})) | steps
    if interrupted := old.get("interrupted", False):
        calls[ANSWER] = _presumed(ANSWER)
    options = {name: old[name] for name in ("params", "trace") if name in old}
    hints = old.get("routing_hints", {})
    if any(tool["spec"]["name"] == "call" for tool in old.get("team_tools", ())):  # It is a workflow's.
        old = old | {"history": old["history"][:1], "results": old["history"][1:]}
    return old | {
        "calls": calls,
        "options": options,
        "routing_hints": hints,
        "unanswered_calls_may_have_run": interrupted,
    }


def journal_record(old: Json, open_calls: list[Json]) -> list[Json]:
    """Gives one record or two, since old workers did not store that a tool or a function was about to run.

    `open_calls` are the tool calls that had no result when the turn began.
    """
    match old["type"]:
        case "claimed":
            return [old, {"type": "starting", "calls": [_presumed(ANSWER), *map(_presumed_tool, open_calls)]}]
        case "model":
            calls = [_presumed_tool(call) for call in old["message"].get("calls", ())]
            return [{"type": "starting", "calls": calls, "after": _step(old)}]
        case "begun":
            return [{"type": "starting", "calls": [_begun(step) for step in old["steps"]]}]
        case "concluded":
            return [old | {"outcome": _outcome(old["outcome"]), "steps": [*map(_step, old.get("steps", ()))]}]
        case "tool":
            return [_step(old)]
    return [old]


UPGRADES: dict[Any, Callable[[Json, int], Json]] = {Entry: entry, Command: command, Turn: turn}


def _change(old: Json, step_names: dict[tuple[int, str], str]) -> Json:
    match old["type"]:
        case "task_accepted":
            return old | {"task": _with_options(old["task"])}
        case "session_begun":
            return old | {"past": _begin(old["past"])}
        case "turn_opened":
            # Journals lasted for the team's deadline and a margin, and no turn was given longer than that deadline.
            return old | {"turn": old["turn"] | {"journal_expires": old["turn"]["deadline"] + _SHORTEST_JOURNAL_MARGIN}}
        case "turn_ended":
            return _turn_ended(old)
        case "messages_added":
            return old | {"messages": _with_fields(old["messages"])}
        case "thread_opened":
            return old | {"assignment": _assignment(old["assignment"], step_names)}
        case "thread_restored":
            return _thread_restored(old) | {"assignment": _assignment(old["assignment"], step_names)}
        case "step_ended" if _WITHDRAWN_WAIT in old["result"]["content"] and old["result"].get("error"):
            return old | {"result": old["result"] | {"content": "", "error": False}}
        case "steps_begun":
            return old | {"type": "workflow_suspended", "has_code_to_run": not old["blocked"]}
        case "wait_began" | "approval_requested":
            call = _wait(old)
            if name := step_names.get((old["thread"], call["call_id"])):
                call |= _as_step(name)
            return old | {"type": "call_opened", "call": call}
        case "wait_ended" | "approval_decided":
            return old | {"type": "call_ended", "call": _wait(old)}
    return old


def _with_options(submit: Json) -> Json:
    return submit | {"options": {name: submit[name] for name in _OPTIONS if name in submit}}


def _begin(old: Json) -> Json:
    """A fork copied the requests that had got no answer, with nothing to tell them by but that."""
    history = _with_fields(old["memory"].get("history", []))
    starts = [index for index, message in enumerate(history) if message["role"] == "user"]
    for start, end in zip(starts, [*starts[1:], len(history)], strict=False) if old.get("forked") else ():
        if history[end - 1]["role"] != "assistant":
            history[start] |= {"unanswered": "failed"}
    return old | {"memory": old["memory"] | {"history": history}}


def _assignment(old: Json, step_names: dict[tuple[int, str], str]) -> Json:
    return old | {"step": step_names.get((old.get("parent", 0), old.get("call_id", "")), "")}


def _turn_ended(old: Json) -> Json:
    steps = [_step(step) for step in old.get("steps", ())]
    cut_off = [_presumed_tool(call) for call in old.get("cut_off", ())]
    if old.get("interrupted") and not any(step["type"] == "function" for step in steps):
        cut_off.append(_presumed(ANSWER))
    return old | {"steps": steps, "cut_off": cut_off, "steps_after_failure": _steps_after_failure(steps)}


def _steps_after_failure(steps: list[Json]) -> list[str]:
    """A workflow that failed took back the results that it blamed. These are the steps that began after those."""
    results = [step for step in steps if step["type"] == "workflow"]
    blamed = {step["message"]["name"] for step in results if not step["message"]["content"]}
    ran = [step for step in results if step.get("started")]
    if not blamed:
        return []
    ends = {step["message"]["name"]: step["started"] + step.get("seconds", 0) for step in ran}
    failed_at = min(ends.get(name, 0) for name in blamed)
    return [step["message"]["name"] for step in ran if step["started"] > failed_at]


def _thread_restored(old: Json) -> Json:
    messages, calls = _with_fields(old["messages"]), _decided(old.get("verdicts", {}))
    for returned in old.get("returned", ()):
        calls.setdefault(returned["call_id"], _member_call(returned["call_id"]))["returned"].append(returned)
    if old.get("interrupted"):
        calls[ANSWER] = _presumed(ANSWER)
        for call in unanswered(msgspec.convert(messages, list[Message])):
            verdict = calls.get(call.id, {}).get("verdict")
            if not verdict or (verdict["approved"] and "answer" not in verdict):
                calls[call.id] = _presumed(call.id, call.name, call.arguments) | {"verdict": verdict}
    return old | {"messages": messages, "calls": calls}


def _wait(change: Json) -> Json:
    wait = change.get("wait") or {key: change["approval"][key] for key in ("id", "call_id")} | change
    kind: Json
    if about := wait.get("approval"):
        kind = about | {"type": "approval", "name": about["tool"], "began": about["requested_at"]}
    elif about := wait.get("question"):
        kind = about | {"type": "question", "began": about["asked_at"]}
    else:
        kind = {"type": "timer", "name": wait["sleep"], "task_id": change["task_id"]}
    return {name: wait[name] for name in ("id", "call_id", "until", "parameters") if name in wait} | kind


def _outcome(old: Json) -> Json:
    if old["type"] not in ("waiting", "suspended"):
        return old
    calls = [
        *map(_awaited, old.get("waits", ())),
        *({"type": "delegation"} | each for each in old.get("delegations", ())),
    ]
    for call in calls:
        if name := old.get("begun", {}).get(call["call_id"]):
            call |= _as_step(name)
    return old | {"type": "suspended", "calls": calls, "has_code_to_run": not old.get("blocked", True)}


def _awaited(old: Json) -> Json:
    call, kind = old["call"], "timer" if old["kind"] == "sleep" else old["kind"]
    about = {"call_id": call["id"], "name": call["name"], "arguments": call.get("arguments", {})}
    return old | about | {"type": kind, "text": old.get("question", "")}


def _decided(verdicts: Json) -> Json:
    return {
        call_id: {"type": "question" if "answer" in verdict else "approval", "call_id": call_id, "verdict": verdict}
        for call_id, verdict in verdicts.items()
    }


def _member_call(call_id: str) -> Json:
    return {"type": "member", "call_id": call_id, "returned": []}


def _as_step(name: str) -> Json:
    return {"name": name, "is_step": True}


def _presumed(call_id: str, name: str = "", arguments: Json | None = None) -> Json:
    return {"type": "code", "call_id": call_id, "name": name, "arguments": arguments, "presumed": True}


def _presumed_tool(call: Json) -> Json:
    return _presumed(call["id"], call["name"], call.get("arguments", {}))


def _begun(step: Json) -> Json:
    call = _presumed(step["message"]["call_id"], step["message"]["name"], step.get("arguments"))
    return call | {"presumed": False, "is_step": step["type"] == "workflow"}


def _step(old: Json) -> Json:
    message = old["message"]
    if old["type"] == "model":
        return old | {"message": _with_fields([message])[0]}
    if old["type"] == "tool" and old.get("transfer"):
        return old | {"message": message | {"transfer": "made"}}
    if old["type"] == "tool" and message["content"].startswith(_TRANSFER_NOT_MADE):
        return old | {"message": message | {"transfer": "not_made"}}
    return old


def _with_fields(messages: list[Json]) -> list[Json]:
    """Where no step goes with a message, only its text says that it was cut off, or is that of a team's transfer."""
    marked = []
    for message in messages:
        content = message.get("content", "")
        if message["role"] == "assistant" and content.endswith(wording.CUT_OFF):
            message = message | {"cut_off": True}
        elif message["role"] == "tool" and content.startswith(_TRANSFER_NOT_MADE):
            message = message | {"transfer": "not_made"}
        elif message["role"] == "tool" and _is_a_teams_transfer(message["name"], content):
            message = message | {"transfer": "made"}
        marked.append(message)
    return marked


def _is_a_teams_transfer(tool: str, content: str) -> bool:
    if tool == "forward_task_to_member":
        return content.startswith("Forwarded to ")
    return tool.startswith(("transfer_to_", "transfer_back_to_")) and content.startswith("Transferred to ")
