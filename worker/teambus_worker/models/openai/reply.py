"""A reply put together from its chunks."""

from typing import Any

from msgspec import Struct

from teambus_protocol.schema.limits import is_amount
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.results import Usage
from teambus_protocol.schema.text import encodable
from teambus_worker.models.base import Completion, ModelRequest, TextSink
from teambus_worker.models.failures import Slip, Transient, reported
from teambus_worker.models.lenient_json import storable
from teambus_worker.models.openai.calls import CallFragments
from teambus_worker.models.openai.prompt import REPLAYED
from teambus_worker.models.prices import Bill
from teambus_worker.models.repair.completion import usable
from teambus_worker.models.repair.live import LiveText
from teambus_worker.models.repair.reasoning import REASONING_FIELDS, split_reasoning

_STREAMED_IN_PIECES = ("text", "summary", "thinking")


class Choice(Struct, gc=False):
    delta: Json | None = None
    message: Json | None = None
    finish_reason: str | None = None
    usage: Json | None = None
    """Where Kimi puts it."""
    error: Any = None
    """Where OpenRouter puts a provider's."""


class Chunk(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Json | None = None
    service_tier: Any = None
    error: Any = None
    message: Any = None
    """Some servers send an error's fields bare, with no `error` around them."""
    x_groq: Json | None = None
    """Holds Groq's `usage`, and sometimes its `error`."""


class ReplyBuilder:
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
        self._service_tier: Any = None

    def add(self, chunk: Chunk) -> None:
        groq = chunk.x_groq or {}
        if isinstance(usage := chunk.usage or groq.get("usage"), dict):
            self._usage = usage
        self._service_tier = chunk.service_tier or self._service_tier
        if error := chunk.error or groq.get("error"):
            raise reported(error)
        if not chunk.choices:
            if isinstance(chunk.message, str) and chunk.message:
                raise reported(chunk.message)
            return
        choice = chunk.choices[0]
        if choice.error:
            raise reported(choice.error)
        self._usage = choice.usage or self._usage
        # A few servers end a stream by repeating the whole message beside an empty delta.
        whole = not choice.delta and not self._text and not self._calls
        for name, value in ((choice.message if whole else choice.delta) or {}).items():
            if name == "content" and type(value) is str:
                if value:
                    self._text.append(value)
            elif value is not None:
                self._add_field(name, value, whole)
        if choice.finish_reason:  # One that tells of a failure is raised at the end, since the token counts follow it.
            self.finish_reason = _finish_reason(choice.finish_reason)

    def show(self) -> None:
        """Passes on the new text. Called once for each read, which may hold many chunks."""
        if len(self._text) > self._shown:
            self._live.add("".join(self._text[self._shown :]))
            self._shown = len(self._text)

    @property
    def has_text(self) -> bool:
        return bool(self._text)

    def retract(self) -> None:
        self._live.settle("")

    def completion(self, model: str) -> Completion:
        if self.finish_reason in ("error", "abort", "insufficient_system_resource"):
            raise Transient(f"its reply ended with {self.finish_reason!r}")
        if self.finish_reason == "malformed_function_call":
            raise Slip("it wrote a call that its server could not read")
        thoughts = {name: encodable("".join(parts)) for name, parts in self._thoughts.items()}
        reasoning = next(filter(None, thoughts.values()), "")
        extra = {name: thought for name, thought in thoughts.items() if name in REASONING_FIELDS}
        if self._extra:
            extra |= storable(self._extra) or {}
        tagged, content = split_reasoning(encodable("".join(self._text)), may_be_open=not reasoning)
        calls = self._calls.finish(cut_off=self.finish_reason == "length")
        bill = self.bill()
        known = {"usage": bill.usage, "reasoning": reasoning or tagged, "extra": extra}
        completion = usable(self._request, model, content, calls, self.finish_reason, **known)
        self._live.settle(completion.message.content)
        completion._billed_as = bill
        return completion

    def bill(self) -> Bill:
        """What the server has said of its charges so far."""
        read = self._tokens("prompt_tokens") or self._tokens("input_tokens")
        written = self._tokens("completion_tokens") or self._tokens("output_tokens")
        # Gemini counts thinking, which is paid for as output, only in the total.
        written = max(written, self._tokens("total_tokens") - read) if read else written
        # Beside OpenAI's name for it, DeepSeek's, Kimi's and LiteLLM's.
        others = "prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens"
        cached = max(self._tokens("prompt_tokens_details", "cached_tokens"), *map(self._tokens, others))
        usage = Usage(read, written, min(cached, read), self._stated_cost())
        # OpenAI's and OpenRouter's name, and LiteLLM's.
        writes = ("prompt_tokens_details", "cache_write_tokens"), ("cache_creation_input_tokens",)
        hour = self._tokens("cache_creation", "ephemeral_1h_input_tokens")
        tier = self._service_tier or self._request.params.get("service_tier")
        return Bill(usage, max(self._tokens(*path) for path in writes), hour, tier if isinstance(tier, str) else None)

    def _stated_cost(self) -> float | None:
        """As OpenRouter, Perplexity or xAI states it. With the user's own key, OpenRouter's is only its fee."""
        match self._usage:
            case {"is_byok": True, "cost": fee, "cost_details": {"upstream_inference_cost": rest}}:
                return fee + rest if is_amount(fee) and is_amount(rest) else None
            case {"cost": {"total_cost": cost}} | {"cost": cost} if is_amount(cost):
                return float(cost)
            case {"cost_in_usd_ticks": ticks} if is_amount(ticks):
                return float(ticks / 1e10)
        return None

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
            case _ if name not in REPLAYED or not value:
                pass
            case _, list() if isinstance(parts := self._extra.setdefault(name, []), list):
                for part in value:
                    if parts and not whole and _continues(parts[-1], part):
                        parts[-1] = _joined(parts[-1], part)
                    else:
                        parts.append(part)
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

    def _tokens(self, *path: str) -> int:
        count: Any = self._usage
        for name in path:
            count = count.get(name) if isinstance(count, dict) else None
        return int(count) if isinstance(count, int | float) and 0 < count < 2**40 else 0


def _finish_reason(given: str) -> str:
    """In OpenAI's words. Mistral has `model_length`, and Gemini adds a cause to `content_filter`."""
    reason = (
        "malformed_function_call" if "malformed_function_call" in given.lower() else given.lower().partition(":")[0]
    )
    return "length" if reason in ("model_length", "max_tokens") else reason


def _continues(part: object, fragment: object) -> bool:
    """Whether a fragment of streamed reasoning belongs to the part before it. A signature ends a part."""
    if not (isinstance(part, dict) and isinstance(fragment, dict)) or "data" in part or part.get("signature"):
        return False
    return all(fragment.get(key) in (None, part.get(key)) or part.get(key) is None for key in ("index", "type", "id"))


def _joined(part: Json, fragment: Json) -> Json:
    texts = {key: f"{part.get(key) or ''}{fragment[key]}" for key in _STREAMED_IN_PIECES if fragment.get(key)}
    return part | {key: value for key, value in fragment.items() if value} | texts
