"""Through the real OTLP exporter, to a collector on loopback."""

import http.server
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.model_server import Calls, ModelServer, failure, in_turn

SCRIPT = """
import asyncio, contextlib, sys
from tests.support.desk import team

async def main():
    if "--in-a-span" in sys.argv:
        from opentelemetry.sdk.trace import TracerProvider
        with TracerProvider().get_tracer("app").start_as_current_span("request") as span:
            print(f"{span.context.trace_id:032x} {span.context.span_id:016x}")
            await team.run("orders lookup:private", session_id="s")
    else:
        await team.run("orders lookup:private", session_id="s")
        print(any(name.startswith("opentelemetry") for name in sys.modules))

asyncio.run(main())
"""


@pytest.fixture
def collector(monkeypatch):
    spans = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            for group in request.resource_spans:
                spans.extend(
                    ((attributes(group.resource)["process.pid"], attributes(group.resource).get("service.name")), span)
                    for scope in group.scope_spans
                    for span in scope.spans
                )
            self.send_response(200)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield spans
        server.shutdown()


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


def test_a_task_is_one_trace_across_its_processes_without_content(bus, cli, ledger, collector):
    cli.python(cli.write("script.py", SCRIPT))
    spans = {span.span_id: span for _, span in collector}
    edges = sorted(
        (spans[span.parent_span_id].name if span.parent_span_id else "", span.name) for span in spans.values()
    )

    assert edges == [
        ("", "invoke_workflow desk"),
        *[("invoke_agent orders", "chat scripted")] * 2,
        ("invoke_agent orders", "execute_tool lookup"),
        *[("invoke_agent triage", "chat scripted")] * 2,
        ("invoke_workflow desk", "invoke_agent orders"),
        *[("invoke_workflow desk", "invoke_agent triage")] * 2,
    ]
    assert len({span.trace_id for span in spans.values()}) == 1 and len({pid for pid, _ in collector}) == 3
    chat = attributes(next(span for span in spans.values() if span.name == "chat scripted"))
    assert chat["gen_ai.conversation.id"] == "s" and chat["gen_ai.usage.input_tokens"] > 0
    assert "private" not in str(collector)


def test_a_workflow_is_one_trace_through_its_waits(bus, cli, collector):
    script = """
        from teambus import FunctionAgent, Workflow

        async def flow(message, ctx):
            await ctx.step("count", len, message)
            await ctx.sleep("rest", 0.1)
            return (await ctx.call("shout", "loud", message)).content

        Workflow(flow, [FunctionAgent("loud", str.upper)], name="flow").print_response("go")
    """
    cli.python(cli.write("script.py", script))
    names = sorted(span.name for _, span in collector)
    assert names == ["execute_tool count", *["invoke_agent leader"] * 3, "invoke_agent loud", "invoke_workflow flow"]
    assert len({span.trace_id for _, span in collector}) == 1


def test_the_trace_joins_the_callers_and_carries_content_on_request(bus, cli, ledger, collector):
    content = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
    trace_id, span_id = cli.python(cli.write("script.py", SCRIPT), "--in-a-span", env=content).stdout.split()
    spans = {span.name: span for _, span in collector}
    assert {span.trace_id.hex() for _, span in collector} == {trace_id}
    assert spans["invoke_workflow desk"].parent_span_id.hex() == span_id
    assert attributes(spans["execute_tool lookup"])["gen_ai.tool.call.result"] == '"found private"'


def test_with_no_endpoint_opentelemetry_is_not_even_imported(bus, cli, ledger):
    script = SCRIPT.replace("async def main():", "team.processes = False\n\nasync def main():")
    assert cli.python(cli.write("script.py", script)).stdout == "False\n"


def test_a_tools_own_spans_nest_under_its_span_and_a_failed_call_has_one(bus, cli, collector):
    script = """
        import os
        from teambus import Agent, OpenAIChat, SwarmTeam

        def search() -> str:
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import SimpleSpanProcessor

            provider = TracerProvider(resource=Resource({"process.pid": 0}))
            provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
            with provider.get_tracer("app").start_as_current_span("SELECT"):
                return "found"

        model = OpenAIChat("m", base_url=os.environ["SERVER"], temperature=0.5)
        SwarmTeam([Agent("a", model=model, tools=[search])]).print_response("Go", seed=7)
    """
    with ModelServer(in_turn(Calls(("search", {})), failure(401))) as server:
        cli.python(cli.write("script.py", script), env={"SERVER": server.url}, status=1)
    spans = {span.name: span for _, span in collector}
    assert spans["SELECT"].parent_span_id == spans["execute_tool search"].span_id
    assert len({span.trace_id for _, span in collector}) == 1
    answered, failed = [attributes(span) for _, span in collector if span.name == "chat m"]
    asked = {"gen_ai.provider.name": "openai", "server.address": "127.0.0.1", "gen_ai.request.seed": 7}
    assert asked.items() <= answered.items() and asked.items() <= failed.items()
    assert (answered.get("error.type"), failed["error.type"]) == (None, "Failed")


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"},
        {"OTEL_TRACES_SAMPLER": "parentbased_always_off"},
        {"OTEL_TRACES_EXPORTER": "none"},
    ],
    ids=["ratio", "off", "no exporter"],
)
def test_no_span_is_sent_that_the_variables_rule_out(bus, cli, ledger, collector, variables):
    cli.python(cli.write("script.py", SCRIPT), env=variables)
    assert collector == []


def test_the_service_is_named_by_the_resource_attributes(bus, cli, ledger, collector):
    cli.python(cli.write("script.py", SCRIPT), env={"OTEL_RESOURCE_ATTRIBUTES": "service.name=shop"})
    assert {service for (_, service), _ in collector} == {"shop"}
