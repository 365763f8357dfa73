"""Users, and the rule for whose a session is.

An *owner* is a user's id, `NO_USER` for a session whose first task named none, or None while anyone may become it.
"""

from collections.abc import Mapping

from teambus_protocol.schema.ids import digest

NO_USER = ""
USER_LABEL = "=user"
"""A session is indexed under its user as under a label. No real label's name holds `=`."""


def may_use(owner: str | None, user_id: str | None) -> bool:
    """Whether a caller who names this user may use a session of that owner. One who names none acts as the owner."""
    return owner is None or user_id is None or user_id == owner


def not_their_session(session_id: str) -> str:
    return (
        f"The session {session_id!r} was not begun by this user, so the task was refused. "
        "Give the task a session of its own."
    )


def with_user(labels: Mapping[str, str], user_id: str | None) -> dict[str, str]:
    return {**labels, USER_LABEL: user_id} if user_id else dict(labels)


def user_hash(user_id: str) -> str:
    """Stands for a user wherever erasure does not reach."""
    return user_id and digest(USER_LABEL, user_id, length=20)
