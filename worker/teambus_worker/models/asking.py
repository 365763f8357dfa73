"""Asking a server, and asking again for as long as a refusal shows how to change the conversation."""

from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from teambus_protocol.schema.messages import AssistantMessage, Attachment, UserMessage
from teambus_protocol.schema.sent import Fit, UnreadFile
from teambus_protocol.telemetry.logs import log
from teambus_worker.models.attachments import Files
from teambus_worker.models.base import Completion, ModelRequest, TextSink, Unshown
from teambus_worker.models.compaction import Window, room_for_current_task
from teambus_worker.models.failures import BadRequest, CannotSee, Failed, Overflow, Transient
from teambus_worker.models.fitting import fitted
from teambus_worker.models.history import Group
from teambus_worker.models.lenient_json import encode
from teambus_worker.models.sender import Sender

REFUSALS_KEPT = 1000
SHORTEST_TEXT_CHARS = 500
# Real text takes 3 to 5 bytes a token. At twice that, the server cannot have read all of a long prompt.
_SUSPECT_BYTES_PER_TOKEN = 9
_SUSPECT_FROM_BYTES = 8000
_NO_ROOM = "It did not fit in the context window. Attach it again, or use a model with a larger one."
_RAISE_CONTEXT = "Raise the server's context size (Ollama: OLLAMA_CONTEXT_LENGTH), and set context_window to match."


@dataclass
class Lessons:
    """What one model's server has shown. One user's file teaches nothing about another's."""

    window: Window
    takes_files_in_results: bool
    refused_files: list[bytes] = field(default_factory=list)
    """Their digests."""
    has_warned_of_cutting: bool = False
    takes_tools: bool = True


class Asking:
    def __init__(self, model: str, sender: Sender, lessons: Lessons, request: ModelRequest) -> None:
        self._model, self._sender, self._lessons, self._request = model, sender, lessons, request
        self._files = Files(request.messages, request.read)
        self._fixed_bytes = len(encode([request.system, request.tools, request.schema, request.params]))
        self._reply_tokens = request.params.get("max_completion_tokens") or request.params.get("max_tokens")
        self._room = lessons.window.room(self._reply_tokens)
        self._room_is_a_guess = self._has_tried_each_file = False
        self._history: list[Group] = []
        self._fit = Fit(files_apart=not lessons.takes_files_in_results)
        self._to_blame: list[int] = []
        """The places of the files that are known to be refused, if the request then passes without them."""

    @property
    def _size(self) -> int:
        return self._fixed_bytes + self._fit.size

    async def reply(self, text: TextSink) -> Completion:
        lessons, record, digests = self._lessons, self._request.record, await self._files.digests()
        refused = tuple(place for place, digest in digests.items() if digest in lessons.refused_files)
        without_recall = self._request.only_recalls and not lessons.takes_tools
        await self._refit(replace(self._fit, refused=refused, without_recall=without_recall))
        changes = 0
        while self._room and self._size > self._room and await self._shorten_texts():
            pass  # A server that cuts a prompt in silence would never refuse it.
        while True:
            record.fit = self._fit
            try:
                tokens = self._size // 4 + (self._reply_tokens if isinstance(self._reply_tokens, int) else 0)
                request = replace(self._request, tools=()) if self._fit.without_recall else self._request
                completion = await self._sender.send(request, self._history, text, tokens)
                break
            except Overflow as overflow:
                if not (await self._compact(overflow) or await self._shorten_texts() or await self._leave_files_out()):
                    raise
            except BadRequest as refusal:
                if not await self._simplify(refusal):
                    raise
            changes += 1
        if self._fit.without_recall and changes == 1:
            lessons.takes_tools = False
        if (
            self._room_is_a_guess and self._room
        ):  # Only a size that has worked: a huge message must not teach a tiny one.
            lessons.window.learn_bytes(max(self._room, self._size))
        lessons.refused_files = [*lessons.refused_files, *(digests[place] for place in self._to_blame)][-REFUSALS_KEPT:]
        record.unread = (
            *self._files.unread,
            *self._cut_by_compaction(),
            *self._cut_by_server(completion.usage.input_tokens),
        )
        return completion

    async def _refit(self, fit: Fit) -> None:
        room = self._room and self._room - self._fixed_bytes
        self._history, self._fit = await fitted(self._files, replace(fit, room=room), self._model)
        if self._fit.room is not None:
            log().info("compacted the history", model=self._model, to_bytes=self._room)

    # Each of the following changes the request, and returns whether it could.

    async def _compact(self, overflow: Overflow) -> bool:
        window, size = self._lessons.window, self._size
        if overflow.window:
            window.learn_tokens(overflow.window)
        known = window.room(self._reply_tokens)
        self._room, self._room_is_a_guess = known if known and known < size else size * 2 // 3, not overflow.window
        await self._refit(self._fit)
        return self._size < size

    async def _shorten_texts(self) -> bool:
        longest = max(map(len, self._files.sent_as_text.values()), default=0)
        if longest <= SHORTEST_TEXT_CHARS:
            return False
        await self._refit(replace(self._fit, text_chars=longest * 3 // 4))
        return True

    async def _simplify(self, refusal: BadRequest) -> bool:
        """What the server objects to may stay in the conversation, and must not end the session for good."""
        if self._request.only_recalls and not self._fit.without_recall and not isinstance(refusal, CannotSee):
            await self._refit(replace(self._fit, without_recall=True))
            return True
        # Some providers refuse a call that their model did not sign, as when it takes over as a fallback.
        replies = (each for each in chain(*self._history) if isinstance(each, AssistantMessage))
        has_unsigned_calls = any(reply.calls and reply.model != self._model for reply in replies)
        if has_unsigned_calls and not (self._whole_files() and isinstance(refusal, CannotSee)):
            await self._refit(replace(self._fit, in_words=True))
            return True
        if len(self._whole_files()) > 1 and not self._has_tried_each_file:
            self._has_tried_each_file = True
            self._to_blame = [place for place, file in self._whole_files().items() if await self._is_refused(file)]
            if self._to_blame:
                await self._refit(replace(self._fit, refused=(*self._fit.refused, *self._to_blame)))
                return True
        if len(self._whole_files()) == 1 and isinstance(refusal, CannotSee):
            self._to_blame += self._whole_files()
        return await self._leave_files_out() or await self._leave_earlier_tasks_out()

    async def _leave_files_out(self) -> bool:
        """The older half, since the server may have a limit on how many go together."""
        if places := sorted(self._whole_files()):
            await self._refit(replace(self._fit, refused=(*self._fit.refused, *places[: (len(places) + 1) // 2])))
        return bool(places)

    async def _leave_earlier_tasks_out(self) -> bool:
        """It may be an overflow in unknown words. This task's steps stay, or the model would repeat them."""
        size, least = self._size, self._fixed_bytes + room_for_current_task(self._history)
        if size <= least:
            return False
        self._room, self._room_is_a_guess = max(size // 2, least), False
        await self._refit(self._fit)
        return self._size < size

    def _whole_files(self) -> dict[int, Attachment]:
        """The pictures and PDFs that compaction has left in the request."""
        left = [file for message in chain(*self._history) for file in message.attachments]
        return {place: file for place, file in self._files.sent_whole.items() if file in left}

    async def _is_refused(self, file: Attachment) -> bool:
        """Asks with only that file."""
        message = UserMessage("Reply with the word OK.", attachments=(file,))
        alone = replace(self._request, system="", messages=(message,), tools=(), schema=None, params={"max_tokens": 16})
        try:
            completion = await self._sender.send(alone, [alone.messages], Unshown(), 1000)
        except Transient:
            raise
        except Failed as failure:
            return isinstance(failure, BadRequest | Overflow)
        self._request.record.unused += self._sender.priced(completion._bill)
        return False

    def _cut_by_compaction(self) -> list[UnreadFile]:
        files, texts = self._files, [message.content for message in chain(*self._history)]
        gone = [files.all[place] for place in files.sent_whole.keys() - self._whole_files().keys()]
        gone += (file for file, text in files.sent_as_text.items() if not any(text in each for each in texts))
        return [UnreadFile(file.label, _NO_ROOM) for file in gone]

    def _cut_by_server(self, tokens: int) -> list[UnreadFile]:
        """Returns the texts that are in doubt, if the server has read far fewer tokens than it was sent."""
        if self._size < _SUSPECT_FROM_BYTES or not 0 < tokens * _SUSPECT_BYTES_PER_TOKEN < self._size:
            return []
        if not self._lessons.has_warned_of_cutting:
            self._lessons.has_warned_of_cutting = True
            log().warning(
                "the server seems to have cut the prompt in silence",
                model=self._model,
                agent=self._request.agent_name,
                reported_tokens=tokens,
                estimated_tokens=self._size // 4,
                remedy=_RAISE_CONTEXT,
            )
        cause = f"The server seems to have cut the prompt. {_RAISE_CONTEXT}"
        return [UnreadFile(file.label, cause) for file in self._files.sent_as_text]
