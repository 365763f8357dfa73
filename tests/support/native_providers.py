"""Servers that speak each provider's own API, think before each reply, and refuse a request that lacks that thinking.

A test's reply function sees every request in the form of a chat completion, so one function serves them all.
"""

import base64
import json
import struct
import zlib

from tests.support.chat_providers import JSON, Provider, current_turn
from tests.support.model_server import Calls, Raw, history_faults

THOUGHT = "Let me look."


def events(*payloads):
    return Raw([f"event: {payload['type']}\ndata: {json.dumps(payload)}\n\n" for payload in payloads])


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def user(text):
    return {"role": "user", "content": text}


def result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


def assistant(text, calls, signatures):
    made = [{"id": id, "function": {"name": name, "arguments": json.dumps(given)}} for id, name, given in calls]
    return {"role": "assistant", "content": text, "signatures": signatures} | ({"tool_calls": made} if made else {})


def chat(system, messages, tools, schema):
    body = {"messages": [{"role": "system", "content": system}] * bool(system) + messages}
    return body | ({"tools": [{"function": {"name": name}} for name in tools]} if tools else {}) | {"schema": schema}


class Native(Provider):
    base = ""

    def faults(self, body):
        asked = self.as_chat(body)
        yield from history_faults(asked["messages"])
        for reply in current_turn(asked["messages"]):
            if "tool_calls" in reply and "tools" not in asked:
                yield "Tools must be defined when the history holds tool calls."
            if "tool_calls" in reply and not (reply["signatures"] and set(reply["signatures"]) <= self.signatures):
                yield "A reply that calls a tool must come with its signed thinking."

    async def _ask(self, body):
        return await super()._ask(self.as_chat(body))

    def dressed(self, reply):
        text, calls = (reply.content, reply.calls) if isinstance(reply, Calls) else (reply, ())
        return self.streamed(text, [(f"call_{self.sign()}", name, given) for name, given in calls], self.sign())


class Anthropic(Native):
    id, route, key_header = "anthropic:claude-sonnet-5-5", "/v1/messages", "authorization"

    def faults(self, body):
        if "max_tokens" not in body:
            yield "max_tokens: Field required"
        if any(block == {"type": "text", "text": ""} for message in body["messages"] for block in message["content"]):
            yield "messages: text content blocks must be non-empty"
        yield from super().faults(body)

    def refusal(self, reason, status=400):
        return Raw(
            json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": reason}}), status, JSON
        )

    def as_chat(self, body):
        messages = []
        for message in body["messages"]:
            blocks = message["content"]
            text = "".join(block["text"] for block in blocks if block["type"] == "text")
            if message["role"] == "assistant":
                calls = [
                    (block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"
                ]
                signatures = [block["signature"] for block in blocks[:1] if block.get("thinking") == THOUGHT]
                messages.append(assistant(text, calls, signatures))
            else:
                results = [block for block in blocks if block["type"] == "tool_result"]
                messages += [result(block["tool_use_id"], block["content"][0]["text"]) for block in results]
                messages += [user(text)] * bool(text)
        schema = body.get("output_config", {}).get("format", {}).get("schema")
        return chat(str(body.get("system", "")), messages, [tool["name"] for tool in body.get("tools", ())], schema)

    def streamed(self, text, calls, signature):
        thinking = [{"type": "thinking_delta", "thinking": half} for half in halves(THOUGHT)]
        thinking.append({"type": "signature_delta", "signature": signature})
        blocks = [({"type": "thinking", "thinking": "", "signature": ""}, thinking)]
        if text:
            blocks.append(
                ({"type": "text", "text": ""}, [{"type": "text_delta", "text": half} for half in halves(text)])
            )
        for id, name, given in calls:
            pieces = [{"type": "input_json_delta", "partial_json": half} for half in halves(json.dumps(given))]
            blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, pieces))
        usage = {"input_tokens": 11, "output_tokens": 1}
        message = {"id": "msg", "type": "message", "role": "assistant", "model": "claude-sonnet-5-5", "content": []}
        sent = [{"type": "message_start", "message": message | {"usage": usage}}]
        for index, (block, deltas) in enumerate(blocks):
            sent.append({"type": "content_block_start", "index": index, "content_block": block})
            sent += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            sent.append({"type": "content_block_stop", "index": index})
        ending = {"delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": {"output_tokens": 7}}
        return events(*sent, {"type": "message_delta", **ending}, {"type": "message_stop"})


class Responses(Native):
    id, route, base, key_header = "openai-responses:gpt-6.1-sol", "/v1/responses", "/v1", "authorization"

    def faults(self, body):
        for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
            if item.get("type") == "reasoning" and not following.get("id"):
                yield f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
        yield from super().faults(body)

    def refusal(self, reason, status=400):
        return Raw(json.dumps({"error": {"message": reason, "type": "invalid_request_error"}}), status, JSON)

    def as_chat(self, body):
        system, messages, replying = body.get("instructions") or "", [], None
        for item in body["input"]:
            kind = item.get("role") or item["type"]
            if kind in ("system", "developer"):
                system += item["content"] if isinstance(item["content"], str) else item["content"][0]["text"]
            elif kind in ("user", "function_call_output"):
                messages.append(user(item["content"]) if kind == "user" else result(item["call_id"], item["output"]))
                replying = None
            else:
                if replying is None:
                    messages.append(replying := {"text": "", "calls": [], "signatures": []})
                if kind == "reasoning":
                    replying["signatures"].append(item.get("encrypted_content"))
                elif kind == "function_call":
                    replying["calls"].append((item["call_id"], item["name"], json.loads(item["arguments"])))
                else:
                    replying["text"] += (
                        item["content"] if isinstance(item["content"], str) else item["content"][0]["text"]
                    )
        messages = [message if "role" in message else assistant(**message) for message in messages]
        schema = body.get("text", {}).get("format", {}).get("schema")
        return chat(system, messages, [tool["name"] for tool in body.get("tools", ())], schema)

    def streamed(self, text, calls, signature):
        items = [({"type": "reasoning", "id": f"rs_{signature}", "summary": []}, {"encrypted_content": signature}, [])]
        if text:
            said = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
            deltas = [
                {"type": "response.output_text.delta", "content_index": 0, "delta": half} for half in halves(text)
            ]
            items.append(
                ({"type": "message", "id": f"msg_{signature}", "role": "assistant", "content": []}, said, deltas)
            )
        for id, name, given in calls:
            call = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": ""}
            deltas = [
                {"type": "response.function_call_arguments.delta", "delta": half} for half in halves(json.dumps(given))
            ]
            items.append((call, {"arguments": json.dumps(given)}, deltas))
        response = {"id": "resp", "object": "response", "created_at": 1, "model": "gpt-6.1-sol", "output": []}
        sent = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
        for index, (item, rest, deltas) in enumerate(items):
            sent.append({"type": "response.output_item.added", "output_index": index, "item": item})
            sent += [delta | {"item_id": item["id"], "output_index": index} for delta in deltas]
            sent.append({"type": "response.output_item.done", "output_index": index, "item": item | rest})
        usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
        whole = response | {"status": "completed", "usage": usage, "output": [item | rest for item, rest, _ in items]}
        return events(*sent, {"type": "response.completed", "response": whole})


class Google(Native):
    id, route, key_header = "google:gemini-3-pro-preview", "/v1beta/models/{model}", "x-goog-api-key"

    def __init__(self, reply):
        super().__init__(reply)
        self.signatures.add("skip_thought_signature_validator")  # Google's stand-in, for another model's calls.

    def refusal(self, reason, status=400):
        return Raw(
            json.dumps({"error": {"code": status, "message": reason, "status": "INVALID_ARGUMENT"}}), status, JSON
        )

    def as_chat(self, body):
        messages = []
        for content in body["contents"]:
            parts = content["parts"]
            text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
            if content["role"] == "model":
                calling = [part for part in parts if "functionCall" in part]
                calls = [
                    (call["id"], call["name"], call["args"]) for call in (part["functionCall"] for part in calling)
                ]
                signatures = [
                    base64.urlsafe_b64decode(part.get("thoughtSignature", "")).decode() for part in calling[:1]
                ]
                messages.append(assistant(text, calls, signatures))
            else:
                answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
                messages += [result(answer["id"], *answer["response"].values()) for answer in answers]
                messages += [user(text)] * bool(text)
        tools = [declared["name"] for tool in body.get("tools", ()) for declared in tool["functionDeclarations"]]
        schema = body.get("generationConfig", {}).get("responseJsonSchema")
        return chat(str(body.get("systemInstruction", "")), messages, tools, schema)

    def streamed(self, text, calls, signature):
        parts = [{"text": THOUGHT, "thought": True}, *({"text": half} for half in halves(text))]
        parts += [{"functionCall": {"id": id, "name": name, "args": given}} for id, name, given in calls]
        parts[-len(calls) or -1]["thoughtSignature"] = base64.b64encode(signature.encode()).decode()
        chunks = [
            {"candidates": [{"content": {"role": "model", "parts": [part]}}], "modelVersion": "gemini-3"}
            for part in parts
        ]
        chunks[-1]["candidates"][0]["finishReason"] = "STOP"
        chunks[-1]["usageMetadata"] = {"promptTokenCount": 11, "candidatesTokenCount": 2, "thoughtsTokenCount": 5}
        return Raw([f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks])


class Bedrock(Native):
    id, route = "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0", "/model/{model}/converse-stream"
    key_header = "authorization"

    def refusal(self, reason, status=400):
        kind = {400: "ValidationException", 429: "ThrottlingException"}.get(status, "AccessDeniedException")
        return Raw(json.dumps({"message": reason}), status, JSON | {"x-amzn-ErrorType": kind})

    def as_chat(self, body):
        messages = []
        for message in body["messages"]:
            blocks = message["content"]
            text = "".join(block.get("text", "") for block in blocks)
            if message["role"] == "assistant":
                uses = [block["toolUse"] for block in blocks if "toolUse" in block]
                thoughts = [
                    block["reasoningContent"]["reasoningText"] for block in blocks[:1] if "reasoningContent" in block
                ]
                signatures = [thought["signature"] for thought in thoughts if thought["text"] == THOUGHT]
                messages.append(
                    assistant(text, [(use["toolUseId"], use["name"], use["input"]) for use in uses], signatures)
                )
            else:
                results = [block["toolResult"] for block in blocks if "toolResult" in block]
                messages += [result(found["toolUseId"], found["content"][0]["text"]) for found in results]
                messages += [user(text)] * bool(text)
        tools = [
            tool["toolSpec"]["name"] for tool in body.get("toolConfig", {}).get("tools", ()) if "cachePoint" not in tool
        ]
        return chat(str(body.get("system", "")), messages, tools, body.get("outputConfig"))

    def streamed(self, text, calls, signature):
        thinking = [*({"text": half} for half in halves(THOUGHT)), {"signature": signature}]
        blocks = [(None, [{"reasoningContent": piece} for piece in thinking])]
        blocks += [(None, [{"text": half} for half in halves(text)])] * bool(text)
        for id, name, given in calls:
            pieces = [{"toolUse": {"input": half}} for half in halves(json.dumps(given))]
            blocks.append(({"toolUse": {"toolUseId": id, "name": name}}, pieces))
        sent = [_frame("messageStart", role="assistant")]
        for index, (start, deltas) in enumerate(blocks):
            sent += [_frame("contentBlockStart", contentBlockIndex=index, start=start)] * bool(start)
            sent += [_frame("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in deltas]
            sent.append(_frame("contentBlockStop", contentBlockIndex=index))
        sent.append(_frame("messageStop", stopReason="tool_use" if calls else "end_turn"))
        sent.append(_frame("metadata", usage={"inputTokens": 11, "outputTokens": 7, "totalTokens": 18}))
        return Raw(sent, headers={"Content-Type": "application/vnd.amazon.eventstream"})


def _frame(kind, **payload):
    """One message of AWS's binary event stream."""
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f"!B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack("!I", zlib.crc32(message))


NATIVE_PROVIDERS = (Anthropic, Responses, Google, Bedrock)
