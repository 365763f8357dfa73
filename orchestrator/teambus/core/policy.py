"""Holding what comes in and what goes out to the team's policy: first it rewrites, and then it validates."""

from typing import Any

from msgspec.structs import replace

from teambus.core.decision import Decision, Direction, Parse, RewriteFile, Validate
from teambus.core.state import ROOT
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import Begin, Submit
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.messages import AssistantMessage, Attachment, Message, ToolCall, UserMessage
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.text import json_text

_LEFT_OUT = "[This text was left out by the team's policy.]"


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
    message = d.rewritten("input", d.text_of(task.request))
    return replace(task, message=message, parts=(), attachments=_rewritten_files(d, task.attachments))


def _rewritten_files(d: Decision, files: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
    return tuple(d.ask(RewriteFile(file)) for file in files) if d.team.policy.rewrites_input else files


def checked_past(d: Decision, begin: Begin) -> Begin:
    if begin.forked:
        return begin
    history = tuple(_checked_earlier_message(d, message) for message in begin.memory.history)
    return replace(begin, memory=replace(begin.memory, history=history))


def _checked_earlier_message(d: Decision, message: Message) -> Message:
    """A caller can put any words in the assistant's mouth, so those are its input too.

    But they may be the team's own earlier answer, which a front end sends with every request. To refuse the request for
    one would end the chat for good, so only that text is left out.
    """
    content = passed(d, "input", message.content) if message.content or isinstance(message, UserMessage) else ""
    if isinstance(message, UserMessage) and content is None:
        raise InvalidInput("The team's policy refuses one of the earlier messages. Leave it out.")
    if isinstance(message, AssistantMessage):
        message = replace(message, calls=tuple(_checked_call(d, call) for call in message.calls))
    else:
        message = replace(message, attachments=_rewritten_files(d, message.attachments))
    return replace(message, content=_LEFT_OUT if content is None else content)


def _checked_call(d: Decision, call: ToolCall) -> ToolCall:
    arguments = json_text(call.arguments) if call.malformed is None else call.malformed
    return call if passed(d, "input", arguments) == arguments else ToolCall(call.id, call.name)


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
