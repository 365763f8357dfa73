"""A conversation, in a form that belongs to no model provider, and the references that stand for stored parts of it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from teambus_protocol.schema.text import cut

Json = dict[str, Any]
MAX_SHOWN_CHARS = 32_000
Unanswered = Literal["cancelled", "failed"]


class Wire(Struct, frozen=True, omit_defaults=True, gc=False):
    """The base of what is sent or stored. New fields need defaults, so that stored data still opens."""


class Content(Wire, frozen=True):
    """Names bytes that are stored once, in chunks."""

    stream: str
    seqs: tuple[int, ...]
    size: int = 0
    media_type: str = "text/plain"


class Attachment(Wire, frozen=True):
    """An image or a document, for a model to look at."""

    data: bytes
    media_type: str
    name: str | None = None
    stored: Content | None = None
    """Where teambus keeps the data. On the bus this stands for `data`, which is then empty."""
    charset: str | None = None
    """The one that its media type was given with."""
    gaps: tuple[str, ...] = ()
    """Where a team's policy has put a file's text in its place: what that text lacks."""

    def __repr__(self) -> str:
        return f"Attachment(<{self.size:,} bytes>, {self.media_type!r}, {self.name!r})"

    @property
    def size(self) -> int:
        return self.stored.size if self.stored else len(self.data)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.media_type})" if self.name else self.media_type


class Excerpt(Wire, frozen=True, array_like=True):
    """Names messages where they are stored: a slice of those in one change of one entry of the session's log."""

    seq: int
    change: int
    start: int
    stop: int
    shortened: bool = False
    """They are to be cut to the length that a model is shown."""
    unanswered: Unanswered | None = None
    """They are the request of a task that ended so."""

    def of(self, stored: "tuple[Message, ...]") -> "tuple[Message, ...]":
        named = stored[self.start : self.stop]
        if self.shortened:
            named = tuple(replace(message, content=cut(message.content, MAX_SHOWN_CHARS)) for message in named)
        if self.unanswered:
            named = (replace(named[0], unanswered=self.unanswered), *named[1:])
        return named


class ToolSpec(Wire, frozen=True):
    """A tool as a model sees it."""

    name: str
    description: str
    parameters: Json


class ToolCall(Wire, frozen=True):
    id: str
    """Always minted by us (`ids.new_call_id`): providers leave theirs empty, or reuse them."""
    name: str
    arguments: Json = {}
    malformed: str | None = None
    """The model's own text, when that was no JSON object. `arguments` is then empty."""
    extra: Json = {}
    implied: bool = False
    """teambus made this call on a model's behalf, from a choice that the model gave as text."""


class UserMessage(Wire, frozen=True, tag="user", tag_field="role"):
    role: ClassVar[str] = "user"
    content: str
    parts: tuple[Content, ...] = ()
    """What follows `content`, and is stored apart. Text is read in before a model or a client sees the message."""
    attachments: tuple[Attachment, ...] = ()
    unanswered: Unanswered | None = None
    """How its task ended, if not with an answer. Nothing more is to be done for it."""
    continues: bool = False
    """It begins no task, but belongs to that of the request before it."""
    amends: bool = False
    """Also, no code has yet run for that request. So the two can be passed on as one, and nothing is done twice."""
    trigger: str = ""
    """If no person sent it: the name of the trigger that did, or "ctx.submit"."""


class AssistantMessage(Wire, frozen=True, tag="assistant", tag_field="role"):
    role: ClassVar[str] = "assistant"
    attachments: ClassVar[tuple[Attachment, ...]] = ()
    content: str = ""
    calls: tuple[ToolCall, ...] = ()
    agent_name: str = ""
    model: str = ""
    extra: Json = {}
    """Fields that the provider wants back. These and the calls' `extra` are replayed to `model` alone."""
    cut_off: bool = False
    """The model reached its token limit."""


class ToolMessage(Wire, frozen=True, tag="tool", tag_field="role"):
    role: ClassVar[str] = "tool"
    call_id: str
    name: str
    content: str
    error: bool = False
    attachments: tuple[Attachment, ...] = ()
    transfer: Literal["made", "not_made"] | None = None
    """Set if the call passed the conversation on, or tried to, and its content says no more than that."""
    kind: Literal["result", "signal", "timer", "cancel", "retry", "note", "recalled", "not_run"] = "result"
    """`recalled` is earlier text that the model asked for, and `not_run` closes a call that never began.

    Only a workflow's history has the others. See `step_results.py`.
    """


Message = UserMessage | AssistantMessage | ToolMessage


def unanswered(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls of the last reply that have no result yet."""
    answered = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            calls = message.calls if isinstance(message, AssistantMessage) else ()
            return [call for call in calls if call.id not in answered]
        answered.add(message.call_id)
    return []


def current_request(messages: Sequence[Message]) -> str:
    """The last thing that the user, or a leader, asked for, with whatever that amends."""
    said: list[str] = []
    for message in reversed(messages):
        if isinstance(message, UserMessage):
            said.insert(0, message.content)
            if not message.amends:
                break
    return "\n\n".join(said)


def corrections_in(messages: Sequence[Message]) -> tuple[str, ...]:
    """The texts of the messages that joined a task while it ran. `messages` are those of its root thread."""
    return tuple(each.content for each in messages if isinstance(each, UserMessage) and each.continues)


def split_tasks(messages: Sequence[Message]) -> list[Sequence[Message]]:
    """Each request begins a task, and so does whatever comes first."""
    starts = [n for n, each in enumerate(messages) if n == 0 or (isinstance(each, UserMessage) and not each.continues)]
    return [messages[start:stop] for start, stop in pairwise([*starts, len(messages)])]
