"""Servers that speak chat completions as each provider does, and refuse what it refuses, in its own words.

They follow the providers' docs, recorded replies and users' reports. None has been checked against the live service.
"""

import json
import uuid

from tests.support.model_server import ModelServer, Raw, chunk, deltas_of, event_of, failure

DONE = "data: [DONE]\n\n"
JSON = {"Content-Type": "application/json"}
USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
STANDARD_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id"}


def stream(*events, usage=USAGE):
    return Raw("".join([*events, event_of([], usage=usage) if usage else "", DONE]))


def replies(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def current_turn(messages):
    return messages[max(at for at, message in enumerate(messages) if message["role"] == "user") :]


class Provider(ModelServer):
    def __init__(self, reply):
        super().__init__(reply)
        self.signatures = set()

    def sign(self):
        self.signatures.add(signature := uuid.uuid4().hex)
        return signature

    def faults(self, body):
        yield from self.own_faults(body)
        yield from super().faults(body)

    def own_faults(self, body):
        return ()

    def dressed(self, reply):
        deltas, finish = deltas_of(reply)
        return self.streamed(list(deltas), finish)

    def streamed(self, deltas, finish):
        return stream(*map(chunk, deltas), chunk({}, finish))


class OpenAI(Provider):
    """A reasoning model."""

    def own_faults(self, body):
        if "max_tokens" in body:
            words = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
            yield failure(400, words, param="max_tokens", code="unsupported_parameter")
        if body.get("temperature", 1) != 1:
            words = f"Unsupported value: 'temperature' does not support {body['temperature']} with this model."
            yield failure(400, words, param="temperature", code="unsupported_value")


class Azure(OpenAI):
    def streamed(self, deltas, finish):
        verdicts = event_of([], prompt_filter_results=[{"prompt_index": 0, "content_filter_results": {}}])
        late_verdict = event_of([{"index": 0, "finish_reason": None, "content_filter_results": {}}])
        return stream(verdicts, *map(chunk, deltas), chunk({}, finish), late_verdict)


class Gemini(Provider):
    def own_faults(self, body):
        for name in {"frequency_penalty", "seed"} & body.keys():
            yield self.refusal(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
        for message in current_turn(body["messages"]):
            for call in message.get("tool_calls", [])[:1]:
                if call.get("extra_content", {}).get("google", {}).get("thought_signature") not in self.signatures:
                    yield "Function call is missing a thought_signature in functionCall parts."

    def refusal(self, reason):
        return Raw(json.dumps([{"error": {"code": 400, "message": reason, "status": "INVALID_ARGUMENT"}}]), 400, JSON)

    def streamed(self, deltas, finish):
        for call in [call for delta in deltas for call in delta.get("tool_calls", ())][:1]:
            call["extra_content"] = {"google": {"thought_signature": self.sign()}}
        return stream(*map(chunk, deltas), chunk({}, "stop"), usage=USAGE | {"completion_tokens": 2})


class DeepSeek(Provider):
    def own_faults(self, body):
        if any("reasoning_content" not in reply for reply in replies(body)) or any(
            reply["reasoning_content"] not in self.signatures
            for reply in current_turn(body["messages"])
            if "tool_calls" in reply
        ):
            yield "The `reasoning_content` in the thinking mode must be passed back to the API."
        if body.get("response_format", {}).get("type") == "json_schema":
            yield "This response_format type is unavailable now"

    def streamed(self, deltas, finish):
        return super().streamed([{"content": None, "reasoning_content": self.sign()}, *deltas], finish)


class Groq(Provider):
    def own_faults(self, body):
        for at, message in enumerate(body["messages"]):
            for name in message.keys() - STANDARD_FIELDS - {"reasoning"}:
                yield (
                    f"'messages.{at}' : for 'role:assistant' the following must be satisfied"
                    f"[('messages.{at}' : property '{name}' is unsupported)]"
                )

    def streamed(self, deltas, finish):
        last = event_of([{"index": 0, "delta": {}, "finish_reason": finish}], x_groq={"id": "req", "usage": USAGE})
        return stream(chunk({"reasoning": "Hmm.", "channel": "analysis"}), *map(chunk, deltas), last, usage=None)


class OpenRouter(Provider):
    """In front of a model that checks its thinking."""

    def own_faults(self, body):
        for reply in current_turn(body["messages"]):
            details = [
                (part.get("text"), part.get("signature") in self.signatures)
                for part in reply.get("reasoning_details", ())
            ]
            if "tool_calls" in reply and details != [("Let me look.", True)]:
                yield "Invalid `signature` in `thinking` block"

    def refusal(self, reason):
        raw = json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": reason}})
        return failure(400, "Provider returned error", code=400, metadata={"raw": raw, "provider_name": "Anthropic"})

    def streamed(self, deltas, finish):
        part = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
        thinking = [{"reasoning": text, "reasoning_details": [part | {"text": text}]} for text in ("Let me ", "look.")]
        thinking.append({"reasoning_details": [part | {"signature": self.sign()}]})
        return stream(": OPENROUTER PROCESSING\n\n", *map(chunk, thinking + deltas), chunk({}, finish))


class Mistral(Provider):
    def own_faults(self, body):
        places = [[name] for name in ("seed", "user", "max_completion_tokens", "stream_options") if name in body]
        for at, message in enumerate(body["messages"]):
            places += [["messages", at, message["role"], name] for name in message.keys() - STANDARD_FIELDS]
            for call in message.get("tool_calls", ()):
                if not (len(call["id"]) == 9 and call["id"].isalnum()):
                    yield f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
        if places:
            detail = [
                {"type": "extra_forbidden", "loc": ["body", *at], "msg": "Extra inputs are not permitted"}
                for at in places
            ]
            yield Raw(json.dumps({"object": "error", "message": {"detail": detail}}), 422, JSON)

    def streamed(self, deltas, finish):
        thinking = {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}]}
        last = event_of([{"index": 0, "delta": {"content": ""}, "finish_reason": finish}], usage=USAGE)
        return stream(chunk(thinking), *map(chunk, deltas), last, usage=None)


class Ollama(Provider):
    def streamed(self, deltas, finish):
        """Each call comes whole, and all have index 0."""
        calls = []
        for fragment in (call for delta in deltas for call in delta.get("tool_calls", ())):
            if "id" in fragment:
                calls.append(fragment | {"index": 0})
            else:
                calls[-1]["function"]["arguments"] += fragment["function"]["arguments"]
        text = [delta for delta in deltas if "content" in delta]
        whole = [{"content": "", "tool_calls": [call]} for call in calls]
        return super().streamed([{"content": "", "reasoning": "Hmm."}, *text, *whole], finish)


class VLLM(Provider):
    def refusal(self, reason):
        return Raw(
            json.dumps({"object": "error", "message": reason, "type": "BadRequestError", "code": 400}), 400, JSON
        )

    def streamed(self, deltas, finish):
        return super().streamed([{"reasoning": "Hmm.", "token_id": 7}, *deltas], finish)


CHAT_PROVIDERS = (OpenAI, Azure, Gemini, DeepSeek, Groq, OpenRouter, Mistral, Ollama, VLLM)
