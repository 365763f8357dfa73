"""Building and exporting the spans of tasks, turns and steps. Only `tracing` imports this."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import msgspec
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from teambus_protocol.schema.ids import new_id
from teambus_protocol.schema.messages import AssistantMessage, Json, Message, ToolMessage, ToolSpec
from teambus_protocol.schema.results import Result, Usage
from teambus_protocol.schema.sent import Target
from teambus_protocol.schema.steps import ModelStep, ToolStep
from teambus_protocol.schema.text import json_text
from teambus_protocol.telemetry.trace_ids import Traced

_PARAMETERS = ("temperature", "top_p", "top_k", "seed", "max_tokens", "frequency_penalty", "presence_penalty")


class Request(Protocol):
    """What a model was asked."""

    @property
    def system(self) -> str: ...
    @property
    def messages(self) -> Sequence[Message]: ...
    @property
    def tools(self) -> Sequence[ToolSpec]: ...
    @property
    def params(self) -> Json: ...


class _ChosenIds(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class _Span(NamedTuple):
    operation: str
    subject: str
    part: object
    parent: int
    start: float
    end: float


class Spans:
    """It has a provider of its own, since the global one belongs to the user's program."""

    def __init__(self) -> None:
        self._ids = _ChosenIds()
        given = OTELResourceDetector().detect().attributes
        resource = Resource.create({"service.name": "teambus", "process.pid": os.getpid(), **given})
        self._provider = TracerProvider(resource=resource, id_generator=self._ids)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("teambus")
        self._content = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() == "true"

    def flush(self) -> None:
        self._provider.force_flush(2000)

    def task(self, task: Traced, team: str, result: Result, start: float, end: float) -> None:
        attributes = {"gen_ai.workflow.name": team, "teambus.status": result.status, **_usage(result.usage)}
        parent, error = task.callers_span_id(), result.error.code if result.error else None
        self._send(task, _Span("invoke_workflow", team, "task", parent, start, end), attributes, error)

    def turn(self, task: Traced, number: int, agent_name: str, recoveries: int, start: float, end: float) -> None:
        attributes = {"gen_ai.agent.name": agent_name, "teambus.recoveries": recoveries}
        self._send(task, _Span("invoke_agent", agent_name, number, task.span_id("task"), start, end), attributes)

    def inside(self, task: Traced, turn: int, call_id: str | None) -> contextlib.AbstractContextManager[object]:
        """Makes the span of that call, or turn, the current one. It is sent later, under the same id."""
        return trace.use_span(self._stand_in(task, task.span_id(f"{turn} {call_id}" if call_id else turn)))

    def model_call(
        self, task: Traced, turn: int, step: ModelStep, target: Target | None, request: Request, *, failed: bool
    ) -> None:
        """Each attempt that failed has a span of its own."""
        asked = {f"gen_ai.request.{name}": request.params[name] for name in _PARAMETERS if name in request.params}
        if self._content:
            asked["gen_ai.system_instructions"] = json_text([{"type": "text", "content": request.system}])
            asked["gen_ai.input.messages"] = json_text([*map(_message, request.messages)])
            tools = [{"type": "function", **msgspec.structs.asdict(tool)} for tool in request.tools]
            asked["gen_ai.tool.definitions"] = json_text(tools)
        started = step.started
        for attempt in step.sent.failures if step.sent else ():
            started = attempt.started + attempt.seconds
            span = _Span("chat", attempt.target.model, new_id(), task.span_id(turn), attempt.started, started)
            self._send(task, span, asked | _server(attempt.target), attempt.kind)
        if not failed:
            reply = step.message
            reason = "tool_call" if reply.calls else "length" if reply.cut_off else "stop"
            answered = _server(target or Target(reply.model)) | _usage(step.usage)
            answered["gen_ai.response.finish_reasons"] = [reason]
            if self._content:
                answered["gen_ai.output.messages"] = json_text([_message(reply) | {"finish_reason": reason}])
            span = _Span("chat", reply.model, new_id(), task.span_id(turn), started, step.started + step.seconds)
            self._send(task, span, asked | answered)

    def tool_call(self, task: Traced, turn: int, step: ToolStep, arguments: Json | None) -> None:
        result, end = step.message, step.started + step.seconds
        attributes = {"gen_ai.tool.name": result.name, "gen_ai.tool.call.id": result.call_id}
        attributes["gen_ai.tool.type"] = "function"
        if self._content:
            attributes["gen_ai.tool.call.arguments"] = json_text(arguments or {})
            attributes["gen_ai.tool.call.result"] = json_text(result.content)
        span = _Span("execute_tool", result.name, f"{turn} {result.call_id}", task.span_id(turn), step.started, end)
        self._send(task, span, attributes, "tool_error" if result.error else None)

    def _send(self, task: Traced, about: _Span, attributes: Json, error: str | None = None) -> None:
        operation, subject, part, parent, start, end = about
        self._ids.trace_id, self._ids.span_id = task.trace_id(), task.span_id(part)
        attributes |= {"gen_ai.operation.name": operation, "gen_ai.conversation.id": task.session_id}
        attributes["teambus.task_id"] = task.task_id
        if task.user_id:
            attributes["user.id"] = task.user_id
        context = trace.set_span_in_context(self._stand_in(task, parent))
        kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
        span = self._tracer.start_span(f"{operation} {subject}", context, kind, attributes, start_time=int(start * 1e9))
        if error:
            span.set_attribute("error.type", error)
            span.set_status(trace.StatusCode.ERROR)
        span.end(int(end * 1e9))

    def _stand_in(self, task: Traced, span_id: int) -> trace.Span:
        """The sampler is asked about the task's own span, so that every process decides the same for its trace."""
        caller = _remote_span(task, task.callers_span_id(), is_sampled=task.caller_is_sampled())
        result = self._provider.sampler.should_sample(trace.set_span_in_context(caller), task.trace_id(), "")
        return _remote_span(task, span_id, is_sampled=result.decision is Decision.RECORD_AND_SAMPLE)


def _remote_span(task: Traced, span_id: int, *, is_sampled: bool) -> trace.Span:
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if is_sampled else trace.TraceFlags.DEFAULT)
    return trace.NonRecordingSpan(trace.SpanContext(task.trace_id(), span_id, True, flags))


def _server(target: Target) -> Json:
    address = {"server.address": target.host, "server.port": target.port} if target.host else {}
    return {"gen_ai.provider.name": target.provider or "teambus", "gen_ai.request.model": target.model, **address}


def _usage(usage: Usage) -> Json:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        **({} if usage.cost is None else {"teambus.usage.cost": usage.cost}),
    }


def _message(message: Message) -> Json:
    parts: list[Any] = [{"type": "text", "content": message.content}] if message.content else []
    if isinstance(message, ToolMessage):
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.content}]
    elif isinstance(message, AssistantMessage):
        parts += [{"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls]
    return {"role": message.role, "parts": parts}
