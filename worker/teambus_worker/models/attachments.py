"""What a served model is shown of a conversation's attachments: the file itself, its text, or a note."""

import functools
import html
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence

import anyio
from msgspec.structs import replace

from teambus_protocol.schema.attachments import VISIBLE_TYPES, attachments_in, newest_that_fit
from teambus_protocol.schema.messages import AssistantMessage, Attachment, Message, ToolMessage
from teambus_protocol.schema.text import encodable
from teambus_worker.documents.charsets import decode
from teambus_worker.models.base import Note
from teambus_worker.models.history import Group

MAX_TEXT_CHARS = 200_000
Read = Callable[[Attachment], Awaitable[Attachment]]


def kind_of(attachment: Attachment) -> str:
    """A server may take images and no documents."""
    return "image" if attachment.media_type.startswith("image/") else "document"


async def with_texts(messages: Sequence[Message], unseen: Collection[str], read: Read) -> tuple[Message, ...]:
    """Only the attachments that the model can look at stay. The others join their message's text."""
    if not (attachments := attachments_in(messages)):
        return tuple(messages)
    recent, shown, changed = newest_that_fit(attachments), set[Attachment](), list[Message]()
    for message in messages:
        if message.attachments and not isinstance(message, AssistantMessage):
            texts, kept = [message.content], []
            for attachment in message.attachments:
                if attachment in shown or attachment not in recent:
                    why = "It is shown above" if attachment in shown else "It is no longer shown"
                    texts.append(_note(attachment, why))
                elif attachment.media_type not in VISIBLE_TYPES:
                    texts.append(await _as_text(attachment, read))
                elif kind_of(attachment) in unseen:
                    texts.append(_note(attachment, "You cannot see it"))
                else:
                    kept.append(attachment)
                shown |= {attachment} & {*recent}
            message = replace(message, content="\n\n".join(texts), attachments=tuple(kept))
        changed.append(message)
    return tuple(changed)


def files_apart(groups: Iterable[Group]) -> Iterator[Group]:
    """For an API in which a tool's result is only text."""
    for group in groups:
        results = [message for message in group if isinstance(message, ToolMessage) and message.attachments]
        yield tuple(_without_attachments(message) if message in results else message for message in group)
        if results:
            tools = ", ".join(dict.fromkeys(result.name for result in results))
            yield (Note(f"[The files that {tools} gave you]", attachments=attachments_in(results)),)


_without_attachments = functools.partial(replace, attachments=())


async def _as_text(attachment: Attachment, read: Read) -> str:
    data = (await read(attachment)).data[: MAX_TEXT_CHARS * 4 + 4]
    if (text := await anyio.to_thread.run_sync(decode, data)) is None:
        return _note(attachment, "You cannot open files of this type")
    text = encodable(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    if len(text) > MAX_TEXT_CHARS:
        text = f"{text[:MAX_TEXT_CHARS]}\n[Cut: these are its first {MAX_TEXT_CHARS:,} characters.]"
    # Told that it is "attached", a small model answers that it cannot open files.
    return f'<document name="{html.escape(attachment.name or attachment.media_type)}">\n{text}\n</document>'


def _note(attachment: Attachment, why: str) -> str:
    return f"[Attached: {attachment.label}. {why}.]"
