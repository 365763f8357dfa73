"""A chat-completions server that plays the job's model, working each reply out from the request alone.

It is a bare protocol, not a web framework, because it shares the machine's cores with what is measured.
"""

import argparse
import asyncio
import re
import resource
import time
from collections.abc import Iterator
from typing import Any

import msgspec
import uvloop

from benchmarks.speed import job, real_job
from benchmarks.speed.prefixes import Prefixes

STAMP_PAUSE = 0.01
_QUESTION = re.compile(r"Where is order (\d+)\?")
_FINDING = re.compile(r"Order \d+ is in depot \d+\.")
_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}

Json = dict[str, Any]


class Message(msgspec.Struct):
    role: str
    content: Any = None


class Function(msgspec.Struct):
    name: str


class Tool(msgspec.Struct):
    function: Function


class Request(msgspec.Struct):
    messages: list[Message]
    tools: list[Tool] = []
    stream: bool = False


class Counts(msgspec.Struct):
    calls: int = 0
    messages: int = 0
    request_bytes: int = 0
    summaries: int = 0
    """These are not among the `calls`, but their bytes count."""
    repeated_bytes: int = 0
    repeated_request_bytes: int = 0
    calls_with_fact: int = 0


def next_move(request: Request) -> str | tuple[str, Json]:
    """Text, or a tool's name and arguments. The tools on offer show which agent asks, and how it hands work on."""
    tools, finding = {tool.function.name for tool in request.tools}, None
    for message in reversed(request.messages):
        if message.role == "user" and (asked := _QUESTION.search(str(message.content))):
            break
        if message.role == "tool":
            finding = finding or _FINDING.search(str(message.content))
    else:
        return "There is no question."
    if "order_status" in tools:
        if not finding:
            return "order_status", {"order_id": int(asked[1])}
        return ("transfer_back_to_triage", {}) if "transfer_back_to_triage" in tools else finding[0]
    if finding:
        return job.answer(finding[0])
    if "delegate_task_to_member" in tools:
        return "delegate_task_to_member", {"member_id": "orders", "task": asked[0]}
    return "transfer_to_orders", {}


def asks_for_a_summary(request: Request) -> bool:
    return str(request.messages[0].content).startswith("You write the summary")


def next_real_move(request: Request) -> str | tuple[str, Json]:
    """In the job of real size. A desk answers in prose, which every system can do, so a task has two long answers."""
    if asks_for_a_summary(request):
        return real_job.summary(request.messages[-1].content)
    agent, since = real_job.IDENTITY.search(str(request.messages[0].content))[1], []
    for message in reversed(request.messages):
        if message.role == "user" and (questions := real_job.QUESTION.findall(str(message.content))):
            break
        since.append(str(message.content))
    else:
        return "There is no question."
    desk, order_id = questions[-1]  # agno puts the earlier ones in the same message.
    if agent not in (real_job.TRIAGE, desk):
        return "That is for another desk."
    if found := re.search(r"Order \d+ has reference \d+\.", "\n".join(since)):
        return real_job.answer(agent, found[0])
    if agent == desk:
        return real_job.order_record.__name__, {"order_id": int(order_id)}
    if any(tool.function.name == "delegate_task_to_member" for tool in request.tools):
        return "delegate_task_to_member", {"member_id": desk, "task": real_job.question(int(order_id))}
    return f"transfer_to_{desk}", {}


def whole(move: str | tuple[str, Json], number: int) -> bytes:
    if isinstance(move, str):
        message, reason = {"content": move}, "stop"
    else:
        function = {"name": move[0], "arguments": msgspec.json.encode(move[1]).decode()}
        message, reason = {"content": None, "tool_calls": [_call(number, function)]}, "tool_calls"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return _envelope(number, "chat.completion", choices=[choice], usage=_USAGE)


def streamed(move: str | tuple[str, Json], number: int) -> list[bytes]:
    """As hosted models send it: the role, a chunk for each word or part of a call, the reason, then the usage."""
    if isinstance(move, str):
        deltas, reason = [{"content": word} for word in re.findall(r"\s*\S+", move)], "stop"
    else:
        arguments = {"function": {"arguments": msgspec.json.encode(move[1]).decode()}}
        parts = _call(number, {"name": move[0], "arguments": ""}), arguments
        deltas, reason = [{"tool_calls": [{"index": 0, **part}]} for part in parts], "tool_calls"
    events = [_delta(number, delta) for delta in ({"role": "assistant"}, *deltas)]
    usage = _event(_envelope(number, "chat.completion.chunk", choices=[], usage=_USAGE))
    return [*events, _delta(number, {}, reason) + usage + _event(b"[DONE]") + b"0\r\n\r\n"]


def _call(number: int, function: Json) -> Json:
    return {"id": f"call_{number}", "type": "function", "function": function}


def _envelope(number: int, kind: str, **fields: Any) -> bytes:
    return msgspec.json.encode({"id": f"reply_{number}", "object": kind, "created": 1, "model": job.MODEL, **fields})


def _delta(number: int, delta: Json, reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    return _event(_envelope(number, "chat.completion.chunk", choices=[choice]))


def _event(data: bytes) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)


class Connection(asyncio.Protocol):
    _STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    _JSON = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"

    def __init__(self, counts: Counts, prefixes: Prefixes | None, options: argparse.Namespace) -> None:
        self._counts, self._prefixes = counts, prefixes
        self._delay, self._pace = options.delay, options.pace
        self._stamp, self._real_size = options.stamp, options.real_size
        self._loop, self._received = asyncio.get_running_loop(), bytearray()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        if (head := self._received.find(b"\r\n\r\n")) < 0:
            return
        length = _LENGTH.search(self._received, 0, head)
        if len(self._received) < head + 4 + (int(length[1]) if length else 0):
            return
        received, self._received = self._received, bytearray()  # No client pipelines its requests.
        if received.startswith(b"GET"):
            self._send_json(msgspec.json.encode(self._counts))
            return
        request = msgspec.json.decode(received[head + 4 :], type=Request)
        self._count(request, memoryview(received)[head + 4 :])
        if self._delay:
            self._loop.call_later(self._delay, self._reply, request, self._counts.calls)
        else:
            self._reply(request, self._counts.calls)

    def _count(self, request: Request, body: memoryview) -> None:
        counts, is_summary = self._counts, asks_for_a_summary(request)
        counts.summaries += is_summary
        counts.calls += not is_summary
        counts.messages += len(request.messages)
        counts.request_bytes += len(body)
        if self._prefixes:
            repeated, repeated_whole = self._prefixes.take(bytes(body))
            counts.repeated_bytes += repeated
            counts.repeated_request_bytes += repeated_whole
            counts.calls_with_fact += not is_summary and real_job.FACT.encode() in bytes(body)

    def _reply(self, request: Request, number: int) -> None:
        move = next_real_move(request) if self._real_size else next_move(request)
        if not request.stream:
            self._send_json(whole(move, number))
        elif self._stamp and isinstance(move, str):
            # The rest waits, so that only a system which really streams can show the first word early.
            self._send(self._STREAM + _delta(number, {"content": f"{time.monotonic()} "}))
            self._loop.call_later(STAMP_PAUSE, self._send, b"".join(streamed(move, number)))
        elif self._real_size and isinstance(move, str):
            self._send_each(iter([self._STREAM, *streamed(move, number)]))
        else:
            self._send(self._STREAM + b"".join(streamed(move, number)))

    def _send_each(self, chunks: Iterator[bytes]) -> None:
        """One in each pass of the loop, since uvloop may join the writes of one pass."""
        if chunk := next(chunks, None):
            self._send(chunk)
            self._loop.call_later(self._pace, self._send_each, chunks)

    def _send_json(self, body: bytes) -> None:
        self._send(self._JSON % (len(body), body))

    def _send(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)


async def serve(options: argparse.Namespace) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    counts, loop = Counts(), asyncio.get_running_loop()
    prefixes = Prefixes() if options.prefixes else None
    server = await loop.create_server(lambda: Connection(counts, prefixes, options), "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=0, help="Seconds before each reply.")
    parser.add_argument("--stamp", action="store_true", help="Begin streamed text with the time of its sending.")
    parser.add_argument("--real-size", action="store_true", help="Play the job of real size.")
    parser.add_argument("--pace", type=float, default=0, help="Seconds between the chunks of that job's answers.")
    parser.add_argument("--prefixes", action="store_true", help="Count what a prompt cache could have held.")
    uvloop.run(serve(parser.parse_args()))
