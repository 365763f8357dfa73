"""What an agent is shown of a conversation that several agents took part in.

A model imitates whatever it is shown as its own, and some providers refuse calls that their model did not sign. So:

- An agent's own replies and calls are its own.
- What colleagues said and found is reported in words, under their names. For a transfer, that is its arguments.
- That report is the result of the agent's own transfer, if it made one, and otherwise a note.
- Words that are only passed on are shown once. Shown twice, they become a small model's answer to everything.
- A request whose task was cancelled or failed is followed by a reply that says so.
- A call that teambus made on a model's behalf is never shown as a call, and nor is any call when no tools are on offer.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from teambus_protocol.schema import wording
from teambus_protocol.schema.attachments import attachments_in
from teambus_protocol.schema.messages import AssistantMessage, Message, ToolMessage, Unanswered, UserMessage
from teambus_protocol.schema.steps import ModelStep, Step, messages_of
from teambus_worker.agent.repeats import WAY_OUT
from teambus_worker.models.base import Note
from teambus_worker.models.history import Group, calls_in, calls_told, grouped, told
from teambus_worker.models.lenient_json import encode

_LEFT_TO_OTHERS = AssistantMessage("(A colleague dealt with that request.)")


class Conversation:
    """One agent's conversation in one turn. Each request adds only the new steps to the one before."""

    def __init__(self, agent: str, history: Sequence[Message]) -> None:
        self._agent, self._history, self._steps_told = agent, history, 0
        self.stored: tuple[Message, ...] = ()
        self.shown: tuple[Message, ...] = ()

    def catch_up(self, steps: Sequence[Step]) -> None:
        """Every call has its result by now, and the new steps are the agent's own, so what it was shown stands."""
        new = [] if self.stored else list(self._history)
        for step in steps[self._steps_told :]:
            if isinstance(step, ModelStep) and step.rejected == "invalid":
                refused = AssistantMessage(step.message.content, agent_name=self._agent)
                new += refused, UserMessage(wording.wrong_format(step.feedback))
            new += messages_of([step])
        self.stored += tuple(new)
        self.shown += shown_to(self._agent, new)
        self._steps_told = len(steps)

    def for_request(self, *, has_tools: bool, way_out: bool) -> tuple[Message, ...]:
        shown = (*self.shown, WAY_OUT) if way_out else self.shown
        return shown if has_tools else without_calls(shown)


def shown_to(agent: str, transcript: Sequence[Message]) -> tuple[Message, ...]:
    shown: list[Message] = []
    own_words = ""
    left_to_others = False
    unanswered: Unanswered | None = None
    for group, after in _with_what_colleagues_did_next(agent, grouped(transcript)):
        head, found = group[0], attachments_in(chain(*after))
        if isinstance(head, UserMessage):
            own_words = ""
        elif isinstance(head, AssistantMessage) and (head.content.strip() or not _was_made_for_it(head)):
            own_words = head.content
        report = _report(after, own_words)
        if isinstance(head, UserMessage) and not head.continues:
            # Roles must alternate. Run together with the new request, the old one would be acted on again.
            if unanswered:
                shown.append(AssistantMessage(wording.UNANSWERED[unanswered]))
            elif left_to_others:
                shown.append(_LEFT_TO_OTHERS)
            unanswered = head.unanswered
        if isinstance(head, AssistantMessage) and _was_made_for_it(head):
            shown += [replace(head, calls=(), extra={})] if head.content.strip() else []
            shown += (Note(line) for line in _calls_of("You", group))
        elif after and (transfer := next((result for result in group[1:] if _made_a_transfer(result)), None)):
            report = report or _handed_back(after) or transfer.content
            shown += (replace(m, content=report, attachments=found) if m is transfer else m for m in group)
            report = ""
        elif isinstance(head, UserMessage) and head.trigger:
            shown.append(replace(head, content=f"{wording.sent_by(head.trigger)}\n{head.content}"))
        else:
            shown += group
        if report:
            shown.append(Note(f"[From your colleagues]\n{report}", attachments=found))
        left_to_others = bool(after) and shown[-1].role != "assistant"
    return tuple(shown)


def without_calls(shown: Sequence[Message]) -> tuple[Message, ...]:
    """For a request that offers no tools. Some providers refuse calls in it, and a model would make more."""
    return tuple(message for group in calls_told(grouped(shown), lambda _: True) for message in group)


def _with_what_colleagues_did_next(agent: str, groups: list[Group]) -> list[tuple[Group, list[Group]]]:
    """Each of the user's and the agent's own messages, with colleagues' messages up to the next."""
    paired: list[tuple[Group, list[Group]]] = []
    for group in groups:
        head = group[0]
        # A reply with no name is one that a client gave as the team's earlier answer.
        if isinstance(head, AssistantMessage) and head.agent_name not in (agent, ""):
            paired = paired or [((Note(""),), [])]
            paired[-1][1].append(group)
        else:
            paired.append((group, []))
    return paired


def _was_made_for_it(reply: AssistantMessage) -> bool:
    """The coordinator's calls, and those in a past that a client gave, name no model."""
    return any(call.implied or not reply.model for call in reply.calls)


def _handed_back(groups: list[Group]) -> str:
    """Told only that its transfer was made, a small model answers with something that it said earlier."""
    last = groups[-1][0]
    if isinstance(last, AssistantMessage) and not last.content.strip() and any(map(_made_a_transfer, groups[-1])):
        return f"{last.agent_name} passed the request on without doing anything for it."
    return ""


def _report(groups: list[Group], said_before: str) -> str:
    """Tells what colleagues said and did, with their answer first.

    A small model passes on what it reads first, and compaction cuts the end. The rest goes under a heading, since a
    model passes on whatever reads as the answer's next sentence, and then repeats that in later tasks.
    """
    lines: list[str] = []
    answer = None
    for group in groups:
        reply = group[0]
        assert isinstance(reply, AssistantMessage)
        if reply.content.strip() and reply.content.strip() != said_before.strip():
            said_before = reply.content
            lines.append(f"{reply.agent_name} said: {reply.content}")
            answer = lines[-1] if reply.calls else f"{reply.agent_name} answered: {reply.content}"
        for line in _calls_of(reply.agent_name, group):
            lines.append(line)
            answer = None
    if answer:
        lines = [answer, "Sources:", *lines[:-1]] if lines[:-1] else [answer]
    return "\n\n".join(lines)


def _calls_of(who: str, group: Group) -> Iterator[str]:
    for call, result in calls_in(group):
        if result.transfer is None:
            yield told(who, call, result)
        elif call.arguments:  # Told of the transfer itself, a small model makes one too.
            yield f"{who} noted: {encode(call.arguments).decode()}"


def _made_a_transfer(message: Message) -> bool:
    return isinstance(message, ToolMessage) and message.transfer == "made"
