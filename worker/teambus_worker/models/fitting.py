"""Making a conversation fit one server. `teambus inspect` does it again, to show what was sent."""

from msgspec.structs import replace

from teambus_protocol.schema.sent import Fit
from teambus_worker.models.attachments import Files, files_apart
from teambus_worker.models.compaction import compacted, count_requests, size_of
from teambus_worker.models.history import Group, calls_told, grouped


async def fitted(files: Files, fit: Fit, model: str) -> tuple[list[Group], Fit]:
    """Fits the conversation of `files`. The `Fit` that comes back has its size, and no room unless it was compacted."""
    groups = grouped(await files.in_messages(fit))
    if fit.in_words or fit.without_recall:
        groups = list(calls_told(groups, lambda reply: fit.without_recall or reply.model != model))
    size, room, has_dropped_tasks = size_of(groups), None, False
    if fit.room is not None and size > fit.room:
        whole, groups = groups, compacted(groups, room := fit.room)
        size, has_dropped_tasks = size_of(groups), count_requests(groups) < count_requests(whole)
    if fit.files_apart and files.all:
        groups = list(files_apart(groups))
    return groups, replace(fit, room=room, size=size, has_dropped_tasks=has_dropped_tasks)
