"""OpenTelemetry spans, following the GenAI conventions. With no OTLP endpoint set, nothing is imported or done.

A span is sent whole, once its work is stored. Span ids are derived from the task and the turn, so processes agree on
them without telling each other, and a trace stays one tree across crashes.
"""

import os
import sys
from functools import cache
from typing import TYPE_CHECKING

from teambus_protocol.schema.errors import MissingExtra
from teambus_protocol.telemetry.logs import log

if TYPE_CHECKING:
    from teambus_protocol.telemetry.spans import Spans


@cache
def spans() -> "Spans | None":
    endpoint = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    exporters = os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"
    if not endpoint or "otlp" not in exporters or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        from teambus_protocol.telemetry.spans import Spans
    except ImportError:
        log().warning(str(MissingExtra.of("Tracing", "otel")))
        return None
    return Spans()


def callers_trace() -> str:
    """The ids of the span that the caller is in, if its program uses OpenTelemetry. The task's span goes under it."""
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return ""
    context = trace.get_current_span().get_span_context()
    unsampled = "" if context.trace_flags.sampled else "-00"
    return f"{context.trace_id:032x}-{context.span_id:016x}{unsampled}" if context.is_valid else ""
