"""`OpenAIChat` against llama.cpp's real server."""

import json

import pytest

from teambus_protocol.schema.messages import AssistantMessage, ToolMessage, UserMessage
from teambus_worker.models import sender
from teambus_worker.models.base import Unshown
from teambus_worker.models.repair.completion import CUT_OFF
from tests.llm.server import CONTEXT_TOKENS
from tests.worker.models.asking import TOOLS, Sink, ask

pytestmark = [pytest.mark.llm, pytest.mark.timeout(1800)]


async def test_an_answer_streams_with_its_usage(llm):
    sink = Sink()
    completion = await ask(llm, UserMessage("What is the capital of France?"), sink=sink)
    assert "Paris" in completion.message.content
    assert len(sink.writes) > 1
    assert min(completion.usage.input_tokens, completion.usage.output_tokens) > 0


async def test_a_tool_is_called_and_its_result_used(llm):
    question = UserMessage("Use the weather tool to get the forecast for Oslo.")
    reply = (await ask(llm, question, tools=TOOLS[:1])).message
    assert [(call.name, call.arguments["city"]) for call in reply.calls] == [("weather", "Oslo")]
    result = ToolMessage(reply.calls[0].id, "weather", "Snow, 17 degrees below zero")
    assert "17" in (await ask(llm, question, reply, result, tools=TOOLS[:1])).message.content


async def test_a_schema_is_enforced(llm):
    schema = {"type": "object", "properties": {"pet": {"enum": ["cat", "dog"]}}, "required": ["pet"]}
    completion = await ask(llm, UserMessage("Write a poem."), schema=schema | {"additionalProperties": False})
    assert json.loads(completion.message.content) in ({"pet": "cat"}, {"pet": "dog"})


async def test_an_answer_cut_off_says_so(llm):
    completion = await ask(llm, UserMessage("Tell me a long story."), params={"max_tokens": 5})
    assert completion.message.content.endswith(CUT_OFF)


async def test_a_history_over_the_context_is_compacted(llm):
    history = UserMessage("Say a lot."), AssistantMessage("Many words go here. " * CONTEXT_TOKENS)
    completion = await ask(llm, *history, UserMessage("What is the capital of France?"))
    assert "Paris" in completion.message.content


async def test_the_request_that_checks_a_servers_health_is_answered(llm):
    assert "OK" in (await llm.complete(sender._CHECK, Unshown())).message.content
