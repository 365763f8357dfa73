"""Holding the text in a user's file to the team's `rewrite_input`."""

from teambus.coordinator.team_code import TeamCode
from teambus.core.decision import Rewrite
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.attachments import picture_type
from teambus_protocol.schema.messages import Attachment
from teambus_protocol.storage.attachments import read_attachment, store_attachment
from teambus_worker.documents.conversion import converted, is_plain_text

MAX_CHARS = 4_000_000
"""In any script, this is within the limit on a message."""
_NOT_REWRITTEN = "The team's policy could not rewrite its text. The coordinator's log says why."


async def rewritten_file(store: Store, key: str, code: TeamCode, file: Attachment) -> Attachment:
    """A file stays as it is if it is a picture or a scan, or plain text in which the policy changes nothing.

    Otherwise the rewritten text takes its place, since a document holds more than the text that is taken from it.
    If its text could not be had, nothing of it is kept.
    """
    loaded = await read_attachment(store, file)
    if picture_type(loaded.data):
        return file
    made = await converted(loaded, MAX_CHARS)
    text, gaps = (made.text or "")[:MAX_CHARS], made.gaps
    rewritten = text and await code.rewrite(Rewrite("input", text))
    if made.is_scan or (is_plain_text(loaded) and rewritten == made.text):
        return file
    if text and not rewritten:
        gaps = (_NOT_REWRITTEN,)
    if not rewritten:
        gaps += ("So the team's policy has not let it be kept.",)
    elif made.text and text != made.text:
        gaps += (f"Only its first {MAX_CHARS:,} characters were kept. Split it.",)
    stand_in = Attachment(rewritten.encode() or b" ", "text/plain", file.name, charset="utf-8", gaps=gaps)
    return await store_attachment(store, key, stand_in)
