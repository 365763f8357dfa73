"""What clients put in a session's inbox. A coordinator takes these in the order stored."""

from teambus_protocol.schema.calls import Verdict
from teambus_protocol.schema.earlier import Summary
from teambus_protocol.schema.ids import digest, session_key
from teambus_protocol.schema.limits import MAX_ID_CHARS
from teambus_protocol.schema.messages import (
    AssistantMessage,
    Attachment,
    Content,
    Json,
    Message,
    UserMessage,
    Wire,
)
from teambus_protocol.schema.options import NO_OPTIONS, TaskOptions
from teambus_protocol.schema.teams import Member, Path

PREVIEW_CHARS = 120


class TaskRecord(Wire, frozen=True):
    """Claims a task id. It shares a stream with the session logs, so all news of the task is stored after it."""

    task_id: str
    team: str
    session_id: str
    digest: str
    at: float
    sealing_key: bytes = b""
    """Seals what is stored of the task outside the log; see `storage/sealing.py`. Formats 1 and 2 had none."""
    user_id: str | None = None
    start_at: float | None = None
    """These two are as in its options."""

    @property
    def key(self) -> str:
        return session_key(self.team, self.session_id)


class SessionRef(Wire, frozen=True):
    """Leads from a wait's id to its session."""

    team: str
    session_id: str
    seq: int


class Interaction(Wire, frozen=True):
    """One delegation and its answer."""

    path: Path
    task_id: str
    member_id: str
    agent_name: str
    request: str
    content: str
    conversation: str = ""
    """See `Assignment.conversation`."""

    @property
    def messages(self) -> tuple[Message, Message]:
        return UserMessage(self.request), AssistantMessage(self.content, agent_name=self.agent_name)


class Memory(Wire, frozen=True):
    """What a session carries from one task to the next, beside its history."""

    stack: tuple[str, ...] = ()
    """Member ids. The last is the active agent; with none, the team's default is."""
    context: Json = {}
    briefs: dict[str, str] = {}
    """Each leader's shared context, by its team's path."""
    interactions: tuple[Interaction, ...] = ()
    calls_by_queue: dict[str, int] = {}
    banned: bool = False
    labels: dict[str, str] = {}
    user_id: str | None = None
    """Its owner; see `users.py`."""
    summaries: dict[str, dict[str, Summary]] = {}
    """By the key of a past, and then by the id of the agent that reads it."""
    prefaces: int = 0
    lacks_start: bool = False
    """For these two, see `EarlierTasks`."""


class Past(Memory, frozen=True):
    history: tuple[Message, ...] = ()
    archived: int = 0
    """How many of its first tasks are beyond `Limits.history`."""


class Retry(Wire, frozen=True):
    """The failed task that a new one goes on from."""

    task_id: str
    record: int
    origin: str
    """The first task of the line."""
    number: int


def retry_id_of(origin: str, number: int) -> str:
    plain = f"{origin}~{number}"
    return plain if len(plain) <= MAX_ID_CHARS else f"{digest(origin)}~{number}"


class Submit(Wire, frozen=True, tag="submit"):
    task_id: str
    record: int
    """The stream sequence of the task's record."""
    message: str
    options: TaskOptions = NO_OPTIONS
    parts: tuple[Content, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    retry: Retry | None = None
    at: float | None = None

    @property
    def request(self) -> UserMessage:
        return UserMessage(self.message, self.parts, self.attachments, trigger=self.options.trigger)

    def is_for_later(self, now: float) -> bool:
        return (self.options.start_at or 0) > now


class Cancel(Wire, frozen=True, tag="cancel"):
    task_id: str | None = None
    """None means whichever task is running."""
    record: int = 0
    """The stream sequence of that task's record, by which one that is still on its way is known."""


class Decide(Wire, frozen=True, tag="decide"):
    approval_id: str
    """Or a question's id."""
    verdict: Verdict
    at: float = 0


class Signal(Wire, frozen=True, tag="signal"):
    task_id: str
    name: str
    value: str
    """As JSON."""
    key: str
    """A digest. A later signal with the same name and key is a repeat."""
    at: float


class Switch(Wire, frozen=True, tag="switch"):
    agent_name: str


class GoBack(Wire, frozen=True, tag="go_back"):
    pass


class Repoint(Wire, frozen=True, tag="repoint"):
    agent_name: str
    target: Member


class Emit(Wire, frozen=True, tag="emit"):
    message: str


class SetBan(Wire, frozen=True, tag="set_ban"):
    banned: bool


class Begin(Wire, frozen=True, tag="begin"):
    """Starts a new session with a past."""

    memory: Past
    shown: tuple[Message, ...] | None = None
    """What clients may read of that past, if not all of it."""
    forked: bool = False
    """It comes from another session, so the policy has already seen its requests."""
    former_labels: tuple[tuple[str, str], ...] = ()
    """Those that its source once had, and has replaced."""


class Delete(Wire, frozen=True, tag="delete"):
    idle_since: int | None = None
    """If set, delete only a session that is idle, and whose log still ends at this sequence."""
    after_clean_up: bool = False
    """It completes a deletion that has waited for a workflow, and does nothing if none is waiting."""


Action = Submit | Cancel | Decide | Signal | Switch | GoBack | Repoint | Emit | SetBan | Begin | Delete
WithWords = Submit | Decide | Signal | Emit | Begin
"""The actions that can hold a user's own words."""


class Command(Wire, frozen=True):
    session_id: str
    action: Action
    user_id: str | None = None
    """Set if its sender acts for one user."""


class WakeUp(Wire, frozen=True):
    """Has a coordinator look at a session again, once this time has come."""

    at: float


class Ticket(Wire, frozen=True):
    """A session's place in line, while its task is held back."""

    seq: int
    """A position in the session's log at which the task was held."""
    queue: str = ""
    """That of the agent at which it waits for room."""
    user: str = ""
    """A `user_hash`."""
    has_begun: bool = False
