"""An attachment as text, or as a picture that any model takes.

Anyone can send a file, and parsers can crash, hang or fill the memory. So all but plain text is read in a process
of its own, with limits.
"""

import subprocess
import sys
from importlib.util import find_spec

import anyio
import msgspec
from anyio.lowlevel import RunVar

from teambus_protocol.schema.attachments import VISIBLE_TYPES, picture_type
from teambus_protocol.schema.messages import Attachment
from teambus_worker.documents.converter import MAX_SECONDS, Converted, Request, convert
from teambus_worker.documents.office import may_be_office
from teambus_worker.documents.readers import HTML, MAIL, MARKDOWN, is_pdf

PROCESSES_AT_ONCE = 2
_MARKED_UP = (HTML, "application/xhtml+xml", MAIL)
_limiter: RunVar[anyio.CapacityLimiter] = RunVar("converters")
_TOO_HARD = "It is damaged, or takes too much time or memory to read. Split it, or save it in another format."


async def converted(attachment: Attachment, most_chars: int) -> Converted:
    """The attachment has its data. A text that is longer than `most_chars` keeps one more, to show that."""
    data, picture = attachment.data, picture_type(attachment.data)
    if picture in VISIBLE_TYPES and not find_spec("pi_heif"):
        return Converted(picture=data, media_type=picture)
    media_type = "text/plain" if attachment.media_type == MARKDOWN else attachment.media_type  # A model reads it as is.
    request = Request(data, media_type, attachment.charset, bool(picture), most_chars)
    if is_plain_text(attachment):
        return await anyio.to_thread.run_sync(convert, request)
    return await _in_a_process(request)


def is_plain_text(attachment: Attachment) -> bool:
    """Whether it is read as it is, if it is text at all."""
    data = attachment.data
    return not (picture_type(data) or is_pdf(data) or may_be_office(data) or attachment.media_type in _MARKED_UP)


async def _in_a_process(request: Request) -> Converted:
    if (limiter := _limiter.get(None)) is None:
        _limiter.set(limiter := anyio.CapacityLimiter(PROCESSES_AT_ONCE))
    # -P keeps a user's own email.py from shadowing what it imports.
    command = [sys.executable, "-P", "-m", "teambus_worker.documents.converter"]
    async with limiter:
        with anyio.move_on_after(MAX_SECONDS):
            sent = msgspec.msgpack.encode(request)
            done = await anyio.run_process(command, input=sent, stderr=subprocess.DEVNULL, check=False)
            if not done.returncode:
                return msgspec.msgpack.decode(done.stdout, type=Converted)
    return Converted(gaps=(_TOO_HARD,))
