"""A task's result as an OpenAI completion, whole or streamed.

Until the result is stored, any text may yet be followed by a tool call, or be retracted after a crash, and an OpenAI
stream can take nothing back. So `content` waits for the result, and the draft goes out as `reasoning_content`.
"""

import contextlib
import time
from collections.abc import AsyncGenerator

from teambus.web.bodies import NEVER_REPEATED, Problem
from teambus.web.sse import EventStream
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.results import Result

CHUNK_CHARS = 4096
"""Some clients cannot read a long line."""


class ChatReply:
    def __init__(self, team: str, task_id: str) -> None:
        self._head = {"id": f"chatcmpl-{task_id}", "created": int(time.time()), "model": team}

    def whole(self, result: Result) -> Json:
        message = {"role": "assistant", "content": result.content, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(result)}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(result)}

    async def stream(self, out: EventStream, events: AsyncGenerator[Event, None], *, usage: bool) -> None:
        begun, drafting, gap = False, False, ""
        async with contextlib.aclosing(events):
            async for event in events:
                if not begun:
                    await out.send(self._chunk({"role": "assistant", "content": ""}))
                    begun = True
                if event.text and event.final:
                    await self._send_text(out, "reasoning_content", gap + event.text)
                    drafting, gap = True, ""
                elif drafting and event.type in ("text_reset", "tool_started", "turn_finished"):
                    drafting, gap = False, "\n\n"
                elif result := event.result:
                    finish_reason = _finish_reason(result)
                    await self._send_text(out, "content", result.content)
                    await out.send(self._chunk({}, finish_reason))
                    if usage:
                        await out.send(self._chunk({}) | {"choices": [], "usage": _usage(result)})
        await out.response.write(b"data: [DONE]\n\n")

    async def _send_text(self, out: EventStream, field: str, text: str) -> None:
        for start in range(0, len(text), CHUNK_CHARS):
            await out.send(self._chunk({field: text[start : start + CHUNK_CHARS]}))

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}


def _finish_reason(result: Result) -> str:
    """Returns the reason for an answer, and raises for any other result. A policy's refusal counts as an answer."""
    if result.status == "done":
        return "stop"
    if result.error is None:
        raise Problem(
            NEVER_REPEATED,
            "cancelled",
            f"Task {result.task_id} was cancelled, perhaps after some of its tools had run. "
            "`teambus retry` goes on from there, and a new request would run it all again.",
        )
    if result.error.code == "policy":
        return "content_filter"
    raise Problem(NEVER_REPEATED, result.error.code, result.error.message)


def _usage(result: Result) -> Json:
    read, written = result.usage.input_tokens, result.usage.output_tokens
    cached = {"prompt_tokens_details": {"cached_tokens": count}} if (count := result.usage.cached_tokens) else {}
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written, **cached}
