"""Holding what comes in and what goes out to the team's policy: first it rewrites, and then it validates."""

from typing import Any

from msgspec.structs import replace

from teambus.core.decision import Decision, Direction, Parse, Validate
from teambus.core.state import ROOT
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import Begin, Submit
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.messages import UserMessage
from teambus_protocol.schema.results import Failure


def passed(d: Decision, direction: Direction, text: str) -> str | None:
    """The text as it may go on. None if it may not."""
    rewritten = d.rewritten(direction, text)
    return rewritten if (rewritten or not text) and d.allows(direction, rewritten) else None


def refusal(d: Decision, direction: Direction, rewritten: str) -> Failure:
    """Why that text did not pass. Only a validator's refusal is the user's doing, and may ban the session."""
    what = "message" if direction == "input" else "answer"
    if not rewritten:
        return Failure("policy", f"The team's policy could not rewrite the {what}. The coordinator's log says why.")
    if d.team.policy.auto_ban:
        d.record(c.BanSet(True))
    reason = d.ask(Validate(direction, rewritten))
    return Failure("policy", f"The team's policy refused the {what}" + (f": {reason}" if reason else "."))


def checked_failure(d: Decision, agent_name: str, failure: Failure) -> Failure:
    """A worker's failure as clients may see it. Its cause can quote an answer, an exception or a server."""
    if not d.task.guarded:
        return failure
    withheld = f"{agent_name} failed, and the team's policy withheld the cause."
    return replace(failure, message=passed(d, "output", failure.message) or withheld)


def rewritten_task(d: Decision, task: Submit) -> Submit:
    """Before it is stored. If that fails it is stored with no message, and is refused when its turn comes."""
    if not d.team.policy.rewrites_input or task.retry:
        return task
    return replace(task, message=d.rewritten("input", d.text_of(task.request)), parts=())


def checked_past(d: Decision, begin: Begin) -> Begin:
    if begin.forked:
        return begin
    history = []
    for message in begin.memory.history:
        if isinstance(message, UserMessage):
            if (content := passed(d, "input", message.content)) is None:
                raise InvalidInput("The team's policy refuses one of the earlier messages. Leave it out.")
            message = replace(message, content=content)
        history.append(message)
    return replace(begin, memory=replace(begin.memory, history=tuple(history)))


def checked_answer(d: Decision, content: str, output: Any) -> tuple[str, Any] | Failure:
    """The task's answer and its typed value, which is read again from a text that was rewritten."""
    if (text := passed(d, "output", content)) is None:
        return refusal(d, "output", d.rewritten("output", content))
    if text == content or output is None:
        return text, output
    parsed = d.ask(Parse(d.thread(ROOT).assignment.typed_by, text))
    if parsed.problem:
        return Failure("policy", "The team's policy rewrote the answer into one that does not have its output type.")
    return text, parsed.value
