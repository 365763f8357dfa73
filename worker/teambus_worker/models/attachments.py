"""What a served model is shown of a conversation's attachments: a picture, a PDF, a text, or a note."""

import functools
import hashlib
import html
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence

import anyio
from msgspec.structs import replace

from teambus_protocol.schema.attachments import attachments_in, newest_that_fit
from teambus_protocol.schema.messages import AssistantMessage, Attachment, Message, ToolMessage, UserMessage
from teambus_protocol.schema.sent import Fit, UnreadFile
from teambus_worker.documents.conversion import converted
from teambus_worker.documents.converter import Converted
from teambus_worker.documents.readers import is_pdf
from teambus_worker.models.base import Note
from teambus_worker.models.history import Group

MAX_TEXT_CHARS = 200_000
KEPT_BYTES = 32 * 1024 * 1024
Read = Callable[[Attachment], Awaitable[Attachment]]

_TOO_OLD = "Only the latest 20 files, of 20 MiB together, are shown. Attach it again."
_REFUSED = "The model's server does not take it. Use a model that takes such pictures."
_conversions: dict[tuple[bytes, str, str | None], Converted] = {}
"""The latest, since every model call of a conversation needs the same ones."""
_changing = threading.Lock()


class Files:
    """The attachments of one request. Each is read from the bus once, however often the request is changed."""

    def __init__(self, messages: Sequence[Message], read: Read) -> None:
        self._messages, self._read = messages, read
        self.all = tuple(dict.fromkeys(attachments_in(messages)))
        self._recent = newest_that_fit(attachments_in(messages))
        self._with_data: dict[Attachment, tuple[Attachment, bytes]] = {}
        self.sent_whole: dict[int, Attachment] = {}
        """In the latest fitting: the pictures and PDFs that went as such, by their places in `all`."""
        self.sent_as_text: dict[Attachment, str] = {}
        self.unread: list[UnreadFile] = []

    async def digests(self) -> dict[int, bytes]:
        """Of the files that may be shown, by their places in `all`."""
        return {place: (await self._load(file))[1] for place, file in enumerate(self.all) if file in self._recent}

    async def in_messages(self, fit: Fit) -> tuple[Message, ...]:
        """Only the attachments that the model can look at stay. The others join their message's text."""
        self.sent_whole, self.sent_as_text, self.unread = {}, {}, []
        if not self.all:
            return tuple(self._messages)
        shown, changed = set[Attachment](), list[Message]()
        for message in self._messages:
            if message.attachments and not isinstance(message, AssistantMessage):
                texts, kept = list[str](), list[Attachment]()
                for file in message.attachments:
                    text, whole = (_note(file, "See above."), None) if file in shown else await self._form_of(file, fit)
                    texts += filter(None, [text])
                    kept += filter(None, [whole])
                    shown.add(file)
                # A model answers a question better when it comes after the documents than before them.
                texts.insert(len(texts) if isinstance(message, UserMessage) else 0, message.content)
                message = replace(message, content="\n\n".join(texts), attachments=tuple(kept))
            changed.append(message)
        return tuple(changed)

    async def _form_of(self, file: Attachment, fit: Fit) -> tuple[str, Attachment | None]:
        """Returns what is said of a file or from it, and what is sent beside that."""
        if file not in self._recent:
            return self._note_gaps(file, [_TOO_OLD], is_shown=False), None
        place, (loaded, digest) = self.all.index(file), await self._load(file)
        if is_pdf(loaded.data) and place not in fit.refused:
            self.sent_whole[place] = replace(loaded, media_type="application/pdf")
            return "", self.sent_whole[place]

        made = await _converted_once(loaded, digest)
        gaps = [*file.gaps, *made.gaps] if made.text or made.picture else [*(file.gaps or made.gaps)]
        if made.picture and place in fit.refused:
            return self._note_gaps(file, [_REFUSED], is_shown=False), None
        if made.picture:
            self.sent_whole[place] = Attachment(made.picture, made.media_type, file.name)
            return self._note_gaps(file, gaps, is_shown=True), self.sent_whole[place]
        if made.text is None:
            return self._note_gaps(file, gaps, is_shown=False), None

        if len(made.text) > (most := fit.text_chars or MAX_TEXT_CHARS):
            gaps.append(f"Only its first {most:,} characters fit. Split it, or give it to a Knowledge.")
        self.sent_as_text[file] = made.text[:most]
        # Told that it is "attached", a small model answers that it cannot open files.
        name = html.escape(file.name or "a file")
        text = f"Here is the text of {name}:\n<document>\n{made.text[:most]}\n</document>"
        return f"{text}\n{self._note_gaps(file, gaps, is_shown=True)}".rstrip(), None

    def _note_gaps(self, file: Attachment, gaps: list[str], *, is_shown: bool) -> str:
        """Notes them for the task's result, and returns what the model is told."""
        if not gaps:
            return ""
        self.unread.append(UnreadFile(file.label, cause := " ".join(gaps)))
        return _note(
            file, f"What you are shown of it may lack something. {cause}" if is_shown else f"You cannot see it. {cause}"
        )

    async def _load(self, file: Attachment) -> tuple[Attachment, bytes]:
        if file not in self._with_data:
            loaded = await self._read(file)
            self._with_data[file] = loaded, (await anyio.to_thread.run_sync(hashlib.sha256, loaded.data)).digest()
        return self._with_data[file]


def files_apart(groups: Iterable[Group]) -> Iterator[Group]:
    """For an API in which a tool's result is only text."""
    for group in groups:
        results = [message for message in group if isinstance(message, ToolMessage) and message.attachments]
        yield tuple(_without_attachments(message) if message in results else message for message in group)
        if results:
            tools = ", ".join(dict.fromkeys(result.name for result in results))
            yield (Note(f"[The files that {tools} gave you]", attachments=attachments_in(results)),)


_without_attachments = functools.partial(replace, attachments=())


async def _converted_once(file: Attachment, digest: bytes) -> Converted:
    key = digest, file.media_type, file.charset
    made = _conversions.get(key) or await converted(file, MAX_TEXT_CHARS)
    with _changing:
        _conversions.pop(key, None)
        _conversions[key] = made
        while sum(len(each.text or each.picture or "") + 1000 for each in _conversions.values()) > KEPT_BYTES:
            del _conversions[next(iter(_conversions))]
    return made


def _note(attachment: Attachment, why: str) -> str:
    return f"[Attached: {attachment.label}. {why}]"
