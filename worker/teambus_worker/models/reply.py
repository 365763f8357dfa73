"""A reply put together from its chunks."""

from typing import Any

from msgspec import Struct

from teambus_protocol.limits import MAX_BODY_BYTES
from teambus_protocol.logs import log
from teambus_protocol.messages import AssistantMessage, Json
from teambus_protocol.results import Usage
from teambus_protocol.text import encodable
from teambus_worker.models.base import Completion, ModelRequest, TextSink
from teambus_worker.models.calls import CallFragments
from teambus_worker.models.failures import Failed, Transient, reported
from teambus_worker.models.lenient import encode, storable
from teambus_worker.models.live import LiveText
from teambus_worker.models.reasoning import REASONING_FIELDS, split_reasoning
from teambus_worker.models.written import written_calls

CUT_OFF = "\n[Cut off: the model reached its token limit.]"
_NEVER_REPLAYED = frozenset({"role", "index", "annotations", "audio"})
_MORE_TOKENS = "Raise max_tokens, or the server's context size."


class Choice(Struct, gc=False):
    delta: Json | None = None
    message: Json | None = None
    finish_reason: str | None = None


class Chunk(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Json | None = None
    error: Any = None
    message: Any = None
    """Some servers send an error's fields bare, with no `error` around them."""


class Reply:
    """What one attempt has received so far."""

    def __init__(self, request: ModelRequest, text: TextSink) -> None:
        self.finish_reason = ""
        self._request = request
        self._live = LiveText(text, may_call=bool(request.tools))
        self._text: list[str] = []
        self._shown = 0
        self._thoughts: dict[str, list[str]] = {}
        self._calls = CallFragments(request.tools)
        self._extra: Json = {}
        self._usage: Json = {}

    def add(self, chunk: Chunk) -> None:
        if chunk.error:
            raise reported(chunk.error)
        if chunk.usage:
            self._usage = chunk.usage
        if not chunk.choices:
            if isinstance(chunk.message, str) and chunk.message:
                raise reported(chunk.message)
            return
        choice = chunk.choices[0]
        # A few servers end a stream by repeating the whole message beside an empty delta.
        whole = not choice.delta and not self._text and not self._calls
        for name, value in ((choice.message if whole else choice.delta) or {}).items():
            if name == "content" and type(value) is str:
                if value:
                    self._text.append(value)
            elif value is not None and name not in _NEVER_REPLAYED:
                self._add_field(name, value, whole)
        if choice.finish_reason:
            if choice.finish_reason in ("error", "abort", "insufficient_system_resource"):
                raise Transient(f"its reply ended with {choice.finish_reason!r}")
            self.finish_reason = choice.finish_reason

    def show(self) -> None:
        """Passes on the new text. Called once for each read, which may hold many chunks."""
        if len(self._text) > self._shown:
            self._live.add("".join(self._text[self._shown :]))
            self._shown = len(self._text)

    def retract(self) -> None:
        self._live.settle("")

    def completion(self, model: str) -> Completion:
        if self.finish_reason == "content_filter":
            raise Failed("its content filter stopped the reply", "Reword the request, or add a fallback model.")
        cut_off = self.finish_reason == "length"
        reasoning, extra = "", dict[str, Any]()
        for name, parts in self._thoughts.items():
            thought = encodable("".join(parts))
            reasoning = reasoning or thought
            if name in REASONING_FIELDS:
                extra[name] = thought
        tagged, content = split_reasoning(encodable("".join(self._text)), may_be_open=not reasoning)
        calls = self._calls.finish(cut_off)
        if not calls and not cut_off and self._request.tools:
            content, calls = written_calls(content, self._request)
        if cut_off and not calls:
            if not content.strip():
                raise Failed("it reached its token limit before it began to answer", _MORE_TOKENS)
            log().warning("the answer was cut off", model=model, remedy=_MORE_TOKENS)
            content += CUT_OFF
        if self._extra:
            extra |= storable(self._extra) or {}
        message = AssistantMessage(content, calls, self._request.agent_name, model, extra)
        if len(encode(message)) > MAX_BODY_BYTES:
            raise Failed("its reply is over the limit of 16 MiB", "Set max_tokens.")
        self._live.settle(content)
        usage = Usage(self._tokens("prompt_tokens"), self._tokens("completion_tokens"))
        return Completion(message, usage, reasoning or tagged)

    def _add_field(self, name: str, value: Any, whole: bool) -> None:
        match name, value:
            case "tool_calls", list():
                for position, fragment in enumerate(value):
                    if isinstance(fragment, dict):
                        self._calls.add(fragment | {"index": position} if whole else fragment)
            case "function_call", dict():
                self._calls.add({"function": value})
            case "refusal", str():
                self._text.append(value)
            case "content", list():
                self._add_parts(value)
            case _, str() if name in REASONING_FIELDS:
                self._thoughts.setdefault(name, []).append(value)
            case _ if name in ("content", "tool_calls", "function_call") or not value:
                pass
            case _, list() if isinstance(self._extra.get(name), list):
                self._extra[name] += value
            case _, dict() if isinstance(self._extra.get(name), dict):
                self._extra[name] |= value
            case _:
                self._extra[name] = value

    def _add_parts(self, parts: list[Any]) -> None:
        for part in parts:
            match part:
                case {"thinking": str(thought)} | {"thinking": [{"text": str(thought)}, *_]}:
                    self._thoughts.setdefault("thinking", []).append(thought)
                case {"text": str(text)} | str(text):
                    self._text.append(text)

    def _tokens(self, name: str) -> int:
        count = self._usage.get(name)
        return int(count) if isinstance(count, int | float) and 0 < count < 2**40 else 0
