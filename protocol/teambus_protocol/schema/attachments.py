"""Attachments as users give them, and the limit on how many go together."""

import mimetypes
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_id
from teambus_protocol.schema.messages import AssistantMessage, Attachment, Message
from teambus_protocol.schema.text import encodable

MAX_ATTACHMENTS = 20
MAX_ATTACHED_BYTES = 20 * 1024 * 1024
"""Both hold for a task, a tool's result and a model request. In base64 this fits a request to any provider."""

VISIBLE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
"""What every provider's API takes as it is."""

Attachable = Attachment | str | os.PathLike[str]
_CHARSET = re.compile(r""";\s*charset=["']?([\w.:-]{1,40})""", re.IGNORECASE | re.ASCII)
_MEDIA_TYPE = re.compile(r"[a-z0-9][\w.+-]{0,126}/[a-z0-9][\w.+-]{0,126}", re.ASCII)


def check_attachments(given: Iterable[Attachable]) -> tuple[Attachment, ...]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InvalidInput('The attachments must be a list of paths or Attachments: attachments=["photo.jpg"].')
    checked: list[Attachment] = []
    for each in given:
        if len(checked) == MAX_ATTACHMENTS:
            raise InvalidInput(f"There are more than {MAX_ATTACHMENTS} attachments. Send some in a later task.")
        checked.append(_checked(_read(Path(each)) if isinstance(each, str | os.PathLike) else each))
        if sum(attachment.size for attachment in checked) > MAX_ATTACHED_BYTES:
            raise InvalidInput(
                f"With {checked[-1].label}, the attachments are over the limit of 20 MiB. Send smaller or fewer files."
            )
    return tuple(checked)


def picture_type(data: bytes) -> str | None:
    """By its first bytes. Every picture has a zero among them, and a text that begins with GIFT or BMW has none."""
    import filetype

    found = filetype.image_match(data) if b"\0" in data[:1024] else None
    return str(found.mime) if found else None


def newest_that_fit(attachments: Iterable[Attachment]) -> tuple[Attachment, ...]:
    """Each once, and oldest first, as they are given."""
    kept, size = list[Attachment](), 0
    for attachment in dict.fromkeys(reversed([*attachments])):
        if len(kept) == MAX_ATTACHMENTS or (size := size + attachment.size) > MAX_ATTACHED_BYTES:
            break
        kept.append(attachment)
    return tuple(reversed(kept))


def attachments_in(messages: Iterable[Message]) -> tuple[Attachment, ...]:
    return tuple(attachment for message in messages for attachment in message.attachments)


async def with_attachments(
    messages: Sequence[Message], change: Callable[[Attachment], Awaitable[Attachment]]
) -> tuple[Message, ...]:
    """The messages, each of whose attachments has been changed once."""
    changed = {attachment: await change(attachment) for attachment in dict.fromkeys(attachments_in(messages))}
    return tuple(
        replace(message, attachments=tuple(changed[attachment] for attachment in message.attachments))
        if message.attachments and not isinstance(message, AssistantMessage)
        else message
        for message in messages
    )


def mention(attachments: Iterable[Attachment]) -> str:
    """The text of a message that has only attachments."""
    return f"[Attached: {', '.join(attachment.label for attachment in attachments)}]"


def _read(path: Path) -> Attachment:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_ATTACHED_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidInput(f"The attachment {str(path)[:200]!r} cannot be read: {cause}. Give a file's path.") from None
    return Attachment(data, mimetypes.guess_type(path.name)[0] or "application/octet-stream", encodable(path.name))


def _checked(given: object) -> Attachment:
    """Providers refuse a file under the wrong type, so what its first bytes show counts before what was said."""
    if not (isinstance(given, Attachment) and isinstance(given.data, bytes | bytearray | memoryview)):
        raise InvalidInput('An attachment must be a path, or Attachment(data, "image/png") with its data as bytes.')
    name = None if given.name is None else check_id("attachment's name", given.name)
    if not _MEDIA_TYPE.fullmatch(said := str(given.media_type).partition(";")[0].strip().lower()):
        raise InvalidInput(f'{given.media_type!r} is not a media type. Give one such as "image/png".')
    if not (data := bytes(given.data)):
        raise InvalidInput(f"The attachment {given.label} is empty. Check that the file was saved whole.")
    found = "application/pdf" if data.startswith(b"%PDF-") else picture_type(data)
    declared = _CHARSET.search(str(given.media_type))
    return Attachment(data, found or said, name, charset=declared[1] if declared else given.charset, gaps=given.gaps)
