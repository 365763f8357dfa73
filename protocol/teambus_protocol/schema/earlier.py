"""A conversation's earlier tasks, beyond those that a turn names: the archive of them, and their summaries.

A session has several *pasts*, each under a key: the conversation with the user, and what each member was asked and
answered. A past's tasks are numbered from 0. The user's latest are in the session's state, and all the others in
its archive.
"""

from teambus_protocol.schema.messages import Excerpt, Wire

USERS_PAST = ""
"""The key of the conversation with the user."""


class ArchivedTask(Wire, frozen=True, array_like=True):
    pasts: tuple[str, ...]
    """The keys of those that it belongs to."""
    excerpts: tuple[Excerpt, ...]


class Place(Wire, frozen=True, array_like=True):
    """Of a change in the session's log."""

    seq: int
    change: int


class Archive(Wire, frozen=True):
    """One link of a chain in the session's log, so that the state does not grow with the session's age."""

    tasks: tuple[ArchivedTask, ...] = ()
    """Oldest first."""
    older: Place | None = None


class Summary(Wire, frozen=True):
    text: str = ""
    covers: int = 0
    """How many tasks, from the first."""


NO_SUMMARY = Summary()


class EarlierTasks(Wire, frozen=True, kw_only=True):
    """What a turn is told of the past that its history ends."""

    key: str = USERS_PAST
    tokens: int | None = None
    """`Limits.history_tokens`."""
    archived: int = 0
    """How many of its tasks are to be read from the archive."""
    archived_by_now: int = 0
    """How many are in the archive. That is more if other delegations have ended since a member's thread was opened."""
    archive: Archive = Archive()
    may_show_archived: int = 0
    """How many of those may be shown as they are. The others can only be summarised or recalled."""
    history_repeats_archive: bool = False
    """A member's history begins with shortened copies of its latest archived tasks, for agents that are code."""
    own_names: tuple[str, str] | None = None
    """The name of a nested team in the archive, and that of its agent to whom its answers count as their own."""
    summary: Summary = NO_SUMMARY
    summary_has_failed: bool = False
    """In this task, which does not try again."""
    prefaces: int = 0
    """How many of the first tasks are a caller's instructions, which no summary takes the place of."""
    lacks_start: bool = False
    """The session began with only the end of the past that it was given."""
