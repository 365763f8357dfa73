"""An OpenAI chat request, and what it means to a team: a message, a past and model parameters."""

import base64
import re
from typing import Literal

import msgspec
from msgspec import Struct

from teambus.web.bodies import Problem
from teambus_protocol.schema.attachments import check_attachments, mention
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.limits import MAX_BODY_BYTES, check_json
from teambus_protocol.schema.messages import (
    AssistantMessage,
    Attachment,
    Json,
    Message,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from teambus_protocol.schema.teams import TeamSpec

SYSTEM_PREFACE = "Instructions for this conversation:"


_DATA_URL = re.compile(r"data:([^,]{0,300});base64,", re.IGNORECASE)


class Image(Struct, frozen=True):
    url: str = ""


class File(Struct, frozen=True):
    file_data: str = ""
    filename: str | None = None


class Part(Struct, frozen=True):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: Image | str = ""
    file: File = File()

    @property
    def is_text(self) -> bool:
        return self.type in ("text", "refusal")

    @property
    def stand_in(self) -> str:
        what = {"image_url": "An image", "input_audio": "A recording"}.get(self.type, "A file")
        return f"[{what} was attached here. This team cannot open it.]"

    def attachment(self) -> Attachment:
        """An address is refused, since to fetch it would let any caller reach what this server can."""
        if self.type not in ("image_url", "file"):
            raise InvalidInput(f"Teams take text, images and files, not {self.type!r} parts. Leave those out.")
        url = self.file.file_data or (self.image_url if isinstance(self.image_url, str) else self.image_url.url)
        if not (head := _DATA_URL.match(url)) and not self.file.file_data:
            raise InvalidInput(f"A part of type {self.type!r} must hold its file, as in data:image/png;base64,...")
        try:
            data = base64.b64decode("".join(url[head.end() if head else 0 :].split()), validate=True)
        except ValueError:
            raise InvalidInput("The data of an image or a file is not base64. Encode it again.") from None
        return Attachment(data, (head and head[1]) or "application/octet-stream", self.file.filename or None)


class Function(Struct, frozen=True):
    name: str
    arguments: str = "{}"


class Call(Struct, frozen=True):
    id: str
    function: Function


class ChatMessage(Struct, frozen=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None

    @property
    def instructs(self) -> bool:
        return self.role in ("system", "developer")

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        return "\n".join(part.text or part.refusal for part in self.content if part.is_text)

    def as_request(self) -> UserMessage:
        attachments = check_attachments(part.attachment() for part in self._other_parts())
        return UserMessage(
            mention(attachments) if attachments and not self.text.strip() else self.text, (), attachments
        )

    def as_earlier_request(self) -> UserMessage:
        """Front ends send the whole chat each time, so to refuse an earlier attachment would end the chat for good."""
        try:
            return self.as_request()
        except InvalidInput:
            notes = (part.stand_in for part in self._other_parts())
            return UserMessage("\n".join(filter(None, [self.text, *notes])))

    def _other_parts(self) -> list[Part]:
        return [part for part in self.content if not part.is_text] if isinstance(self.content, list) else []


class Typed(Struct, frozen=True):
    """An object of which only the type matters."""

    type: str = ""


class StreamOptions(Struct, frozen=True):
    include_usage: bool | None = None


class Sampling(Struct, frozen=True, kw_only=True):
    """The fields that reach every agent's model."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    repeat_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: dict[str, int | float] | None = None
    reasoning_effort: str | None = None
    verbosity: str | None = None


class ChatRequest(Sampling, frozen=True, kw_only=True):
    """Other fields are ignored, because front ends send many of their own."""

    model: str
    messages: list[ChatMessage]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: int | None = None
    tool_choice: str | Typed | None = None
    response_format: Typed | None = None

    def check(self, team: TeamSpec) -> None:
        """Refuses what the caller would rely on and not get."""
        if self.n not in (None, 1):
            raise _unsupported("n", "A task has one result. Leave n out, and send a request for each answer.")
        if self.tool_choice not in (None, "auto", "none"):
            raise _unsupported("tool_choice", "A team calls its own tools, never the caller's. Leave tool_choice out.")
        if self.response_format and self.response_format.type != "text" and not team.output_schema:
            raise _unsupported(
                "response_format", f"{team.name!r} answers in prose. For JSON, give the team an output_type."
            )

    def check_size(self) -> None:
        """The message itself has a limit of its own."""
        last = self._conversation()[-1:]
        texts = [said.text for said in self.messages if not (last and said is last[0])]
        texts += (call.function.arguments for said in self.messages for call in said.tool_calls or ())
        if (size := sum(map(len, texts))) > MAX_BODY_BYTES:
            cause = f"The system and earlier messages have {size:,} characters, and the limit is {MAX_BODY_BYTES:,}."
            raise Problem(413, "body_too_large", f"{cause} Send fewer or shorter ones.", param="messages")

    def params(self) -> Json:
        return {name: value for name in Sampling.__struct_fields__ if (value := getattr(self, name)) is not None}

    def message(self) -> UserMessage:
        try:
            last = [said.as_request() for said in self._conversation()[-1:] if said.role == "user"]
        except InvalidInput as error:
            raise _unsupported("messages", str(error)) from None
        if not (last and last[0].content.strip()):
            raise Problem(400, "invalid_input", "End `messages` with a user message that has text.", param="messages")
        return last[0]

    def preface(self) -> tuple[Message, ...]:
        """Returns the caller's system messages as one of the user's, since agents keep their own."""
        system = [text for said in self.messages if said.instructs and (text := said.text.strip())]
        return (UserMessage("\n\n".join([SYSTEM_PREFACE, *system])),) if system else ()

    def past(self, team: TeamSpec) -> tuple[Message, ...]:
        """Returns the conversation before the message."""
        history: list[Message] = []
        names: dict[str, str] = {}
        for said in self._conversation()[:-1]:
            if said.role == "user":
                history.append(said.as_earlier_request())
            elif said.role == "tool":
                if (call_id := _call_id(said.tool_call_id or "")) in names:
                    history.append(ToolMessage(call_id, names[call_id], said.text))
            elif team.policy.checks_input and said.text == team.policy.ban_message:
                # A front end sends a refused message again with each later one. It must not get in that way.
                while history and isinstance(history[-1], UserMessage):
                    history.pop()
            else:
                calls = tuple(map(_tool_call, said.tool_calls or ()))
                names |= {call.id: call.name for call in calls}
                history.append(AssistantMessage(said.text, calls))
        return tuple(history)

    def _conversation(self) -> list[ChatMessage]:
        return [said for said in self.messages if not said.instructs]


def _tool_call(call: Call) -> ToolCall:
    try:
        arguments = check_json("call", msgspec.json.decode(call.function.arguments))
    except (ValueError, RecursionError):
        return ToolCall(_call_id(call.id), call.function.name, malformed=call.function.arguments)
    return ToolCall(_call_id(call.id), call.function.name, arguments)


def _call_id(theirs: str) -> str:
    """In the one form that every chat template accepts."""
    return digest(theirs, length=9)


def _unsupported(param: str, message: str) -> Problem:
    return Problem(400, "unsupported_value", message, param=param)
