"""How one server wants its requests. Each starts as OpenAI's own, and is corrected by what the server refuses."""

import re
from collections.abc import Mapping

from teambus_protocol.schema.messages import Attachment, Json
from teambus_protocol.telemetry.logs import log
from teambus_worker.models.base import ModelRequest
from teambus_worker.models.history import Group, alternating
from teambus_worker.models.lenient_json import encode
from teambus_worker.models.openai.prompt import REPLAYED, chat_messages, chat_tools, response_format

_NOT_TAKEN = re.compile(
    r"unsupported|not support|n't support|unavailable|not enabled|unrecogni[sz]ed|unknown (name|param|field|arg)"
    r"|extra_forbidden|extra inputs|not (permitted|allowed)",
    re.IGNORECASE,
)
_OTHER_NAMES = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens", "seed": "random_seed"}
# Without these a request would mean something else, or lose its limit.
_ESSENTIAL = frozenset({"model", "messages", "tools", "max_tokens", "max_completion_tokens"})
_WANTS_REASONING = re.compile(r"missing\W+reasoning_content|reasoning_content.{0,40}(passed back|missing)", re.I)
_NO_SYSTEM = re.compile(r"support 'system'|system role|developer instruction", re.IGNORECASE)


class Dialect:
    def __init__(self, model: str) -> None:
        self.model = model
        self._renamed: dict[str, str] = {}
        self._refused: set[tuple[str, bytes]] = set()
        """Parameters, each with its value: a model may take one temperature and no other."""
        self._not_replayed: set[str] = set()
        self._schema_refusals = 0
        self._wants_reasoning = self._has_no_system_role = False

    def body(self, request: ModelRequest, history: list[Group], files: Mapping[Attachment, Json]) -> Json:
        fields = {"model": self.model, "stream": True, "stream_options": {"include_usage": True}, **request.params}
        if request.tools:
            fields |= {"tools": chat_tools(request.tools), "response_format": None}
        elif request.schema is not None:
            # The system message has the schema too, and the answer is checked, so a weaker format still serves.
            formats = response_format(request.schema), {"type": "json_object"}, None
            fields["response_format"] = formats[self._schema_refusals]
        fields = {self._renamed.get(name, name): value for name, value in fields.items() if value is not None}
        if self._refused:
            fields = {name: value for name, value in fields.items() if (name, encode(value)) not in self._refused}
        if not fields.get("stream"):
            fields.pop("stream_options", None)
        return fields | {"messages": self._messages(request.system, history, files)}

    def learn(self, body: Json, refusal: str) -> None:
        """Takes note of whatever the server's refusal of `body` shows that it wants otherwise."""
        if _WANTS_REASONING.search(refusal):
            self._wants_reasoning = True
        elif "stream_options" in refusal:
            self._refuse("stream_options", body.get("stream_options"))
        elif not _NOT_TAKEN.search(refusal) or "/responses" in refusal:
            return  # Going without reasoning, or moving to the other API, is for the user to decide.
        elif _NO_SYSTEM.search(refusal):
            self._has_no_system_role = True
        elif "response_format" in body and re.search("response.format|json_schema", refusal):
            self._schema_refusals = max(self._schema_refusals, 1 + (body["response_format"]["type"] != "json_schema"))
        elif "messages" in refusal and (fields := {name for name in REPLAYED if _names(refusal, name)}):
            self._not_replayed |= fields
        else:
            for name in body.keys() - {"model", "messages", "tools"}:
                if _names(refusal, name):
                    self._rename_or_refuse(name, body[name])

    def _messages(self, system: str, history: list[Group], files: Mapping[Attachment, Json]) -> list[Json]:
        messages = chat_messages(alternating(history), self.model, REPLAYED - self._not_replayed, files)
        # DeepSeek wants the field on every reply, even one that was made without thinking.
        if self._wants_reasoning or any("reasoning_content" in message for message in messages):
            messages = [{"reasoning_content": ""} | m if m["role"] == "assistant" else m for m in messages]
        if not system.strip():
            return messages
        if self._has_no_system_role:
            first = messages[0]["content"]
            both = f"{system}\n\n{first}" if isinstance(first, str) else [{"type": "text", "text": system}, *first]
            return [messages[0] | {"content": both}, *messages[1:]]
        return [{"role": "system", "content": system}, *messages]

    def _rename_or_refuse(self, name: str, value: object) -> None:
        if name in _OTHER_NAMES and name not in self._renamed.values():
            self._renamed[name] = _OTHER_NAMES[name]
        elif name not in _ESSENTIAL:
            self._refuse(name, value)

    def _refuse(self, name: str, value: object) -> None:
        if (refused := (name, encode(value))) not in self._refused:
            self._refused.add(refused)
            log().warning("the server does not take this parameter, so it is left out", model=self.model, name=name)


def _names(refusal: str, field: str) -> bool:
    """Whether the refusal names the field as a field. `user`, `stop` and `reasoning` are ordinary words too."""
    before = r"\b" if "_" in field else r"""(['"`.]|: )"""
    return bool(re.search(rf"{before}{re.escape(field)}\b", refusal))
