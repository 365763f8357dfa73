"""What a model was sent, as the little that is needed to make the request again from the session's log."""

from teambus_protocol.schema.messages import Wire


class Fit(Wire, frozen=True):
    """How a conversation was changed to suit one server."""

    room: int | None = None
    """The bytes that it was compacted to."""
    has_dropped_tasks: bool = False
    """That left out earlier tasks."""
    in_words: bool = False
    """Other models' calls were put into words."""
    refused: tuple[int, ...] = ()
    """The attachments that the server would not take, by their places among the conversation's."""
    text_chars: int | None = None
    """The length that the text of each attachment was cut to, if the usual one did not fit."""
    files_apart: bool = False
    """The files of tools' results followed them, in a message of their own."""
    size: int = 0
    """Of the outcome. A request that is made again with another size differs from the one that was sent."""


class UnreadFile(Wire, frozen=True):
    """A file of which a model did not get everything."""

    label: str
    cause: str
    """With its remedy."""


class Target(Wire, frozen=True, array_like=True):
    model: str
    provider: str = ""
    """As OpenTelemetry names it."""
    host: str = ""
    port: int = 0


class FailedAttempt(Wire, frozen=True):
    target: Target
    error: str
    kind: str
    started: float
    seconds: float


class Sent(Wire, frozen=True):
    system: str
    tools: str = ""
    schema: str = ""
    """These three are digests of texts."""
    texts: dict[str, str] = {}
    """By digest, those of them that the session's log may not hold yet."""
    way_out: bool = False
    """The model was told to stop repeating itself."""
    as_stored: bool = False
    """It was given the conversation as it is stored, as a `ScriptedModel` is."""
    fit: Fit | None = None
    failures: tuple[FailedAttempt, ...] = ()
    unread: tuple[UnreadFile, ...] = ()
