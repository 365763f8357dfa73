"""Building and exporting the spans of tasks, turns and steps. Only `tracing` imports this."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator

from teambus_protocol.schema.ids import new_id
from teambus_protocol.schema.messages import AssistantMessage, Json, Message, ToolMessage
from teambus_protocol.schema.results import Result, Usage
from teambus_protocol.schema.text import json_text
from teambus_protocol.schema.turns import ModelStep, Step, ToolStep
from teambus_protocol.telemetry.trace_ids import Traced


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
        service = os.environ.get("OTEL_SERVICE_NAME", "teambus")
        resource = Resource.create({"service.name": service, "process.pid": os.getpid()})
        self._provider = TracerProvider(resource=resource, id_generator=self._ids)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("teambus")
        self._content = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() == "true"

    def flush(self) -> None:
        self._provider.force_flush(2000)

    def task(self, task: Traced, team: str, result: Result, start: float, end: float) -> None:
        attributes = {"gen_ai.workflow.name": team, "teambus.status": result.status, **_usage(result.usage)}
        parent, error = int(task.caller.partition("-")[2] or "0", 16), result.error.code if result.error else None
        self._send(task, _Span("invoke_workflow", team, "task", parent, start, end), attributes, error)

    def turn(self, task: Traced, number: int, agent_name: str, recoveries: int, start: float, end: float) -> None:
        attributes = {"gen_ai.agent.name": agent_name, "teambus.recoveries": recoveries}
        self._send(task, _Span("invoke_agent", agent_name, number, task.span_id("task"), start, end), attributes)

    def step(self, task: Traced, turn: int, step: Step, before: Sequence[Message]) -> None:
        attributes: Json
        if isinstance(step, ModelStep):
            operation, subject, error = "chat", step.message.model, step.rejected and str(step.rejected)
            attributes = {"gen_ai.provider.name": "openai", "gen_ai.request.model": subject, **_usage(step.usage)}
            content: Json = {"gen_ai.input.messages": before, "gen_ai.output.messages": [step.message]}
            content = {key: [_message(message) for message in value] for key, value in content.items() if self._content}
        elif isinstance(step, ToolStep) and step.started:
            operation, subject, error = "execute_tool", step.message.name, "tool_error" if step.message.error else None
            attributes = {"gen_ai.tool.name": subject, "gen_ai.tool.call.id": step.message.call_id}
            calls = (call for said in reversed(before) if isinstance(said, AssistantMessage) for call in said.calls)
            arguments = next((call.arguments for call in calls if call.id == step.message.call_id), {})
            content = {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": step.message.content}
        else:
            return
        if self._content:
            attributes |= {key: json_text(value) for key, value in content.items()}
        span = _Span(operation, subject, new_id(), task.span_id(turn), step.started, step.started + step.seconds)
        self._send(task, span, attributes, error)

    def _send(self, task: Traced, about: _Span, attributes: Json, error: str | None = None) -> None:
        operation, subject, part, parent, start, end = about
        self._ids.trace_id, self._ids.span_id = task.trace_id(), task.span_id(part)
        above = trace.SpanContext(task.trace_id(), parent, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
        attributes |= {"gen_ai.operation.name": operation, "gen_ai.conversation.id": task.session_id}
        attributes["teambus.task_id"] = task.task_id
        context = trace.set_span_in_context(trace.NonRecordingSpan(above))
        kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
        span = self._tracer.start_span(f"{operation} {subject}", context, kind, attributes, start_time=int(start * 1e9))
        if error:
            span.set_attribute("error.type", error)
            span.set_status(trace.StatusCode.ERROR)
        span.end(int(end * 1e9))


def _usage(usage: Usage) -> Json:
    return {"gen_ai.usage.input_tokens": usage.input_tokens, "gen_ai.usage.output_tokens": usage.output_tokens}


def _message(message: Message) -> Json:
    parts: list[Any] = [{"type": "text", "content": message.content}] if message.content else []
    if isinstance(message, ToolMessage):
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.content}]
    elif isinstance(message, AssistantMessage):
        parts += [{"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls]
    return {"role": message.role, "parts": parts}
