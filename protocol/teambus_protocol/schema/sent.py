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
    without_recall: bool = False
    """The server takes no tools, and that was the only one."""
    size: int = 0
    """Of the outcome. A request that is made again with another size differs from the one that was sent."""


class Abridgement(Wire, frozen=True):
    """What a model was shown of earlier tasks, if that was not just its turn's history."""

    shown: int
    """How many of the latest."""
    with_own_results: int | None = None
    """If set, long results were shortened, except for the agent's own in this many of the latest tasks."""
    has_gap: bool = False
    """Some were left out that no summary covers."""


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
    note: str = ""
    params: str = ""
    """These five are digests of texts. The note stood for earlier tasks."""
    texts: dict[str, str] = {}
    """By digest, those of them that the session's log may not hold yet."""
    way_out: bool = False
    """The model was told to stop repeating itself."""
    as_stored: bool = False
    """It was given the conversation as it is stored, as a `ScriptedModel` is."""
    fit: Fit | None = None
    failures: tuple[FailedAttempt, ...] = ()
    unread: tuple[UnreadFile, ...] = ()
    abridgement: Abridgement | None = None

    @property
    def lacks_earlier_tasks(self) -> bool:
        """Whether something was left out that no summary covers, or that the model had no way to recall."""
        is_unfit = self.fit is not None and (self.fit.has_dropped_tasks or self.fit.without_recall)
        return is_unfit or (self.abridgement is not None and self.abridgement.has_gap)
