"""Making a conversation fit one server. `teambus inspect` does it again, to show what was sent."""

from collections.abc import Sequence

from msgspec.structs import replace

from teambus_protocol.schema.attachments import attachments_in
from teambus_protocol.schema.messages import Message
from teambus_protocol.schema.sent import Fit
from teambus_worker.models.attachments import Read, files_apart, with_texts
from teambus_worker.models.compaction import compacted, size_of
from teambus_worker.models.history import Group, calls_told, grouped


async def fitted(messages: Sequence[Message], fit: Fit, model: str, read: Read) -> tuple[list[Group], Fit]:
    """The `Fit` that comes back has the outcome's size, and no room unless it had to be compacted."""
    groups = grouped(await with_texts(messages, fit.unseen, read))
    if fit.in_words:
        groups = list(calls_told(groups, lambda reply: reply.model != model))
    size, room = size_of(groups), None
    if fit.room is not None and size > fit.room:
        groups = compacted(groups, room := fit.room)
        size = size_of(groups)
    if fit.files_apart and attachments_in(messages):
        groups = list(files_apart(groups))
    return groups, replace(fit, room=room, size=size)
