"""Putting one request to a model, and watching its text arrive."""

from teambus_protocol.schema.messages import ToolSpec, UserMessage
from teambus_worker.models.base import ModelRequest
from teambus_worker.models.openai.model import OpenAIChat
from tests.support.model_server import ModelServer, in_turn

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}}
TOOLS = (
    ToolSpec("weather", "The forecast.", {"type": "object", "properties": PROPERTIES}),
    ToolSpec("get_time", "The time.", {"type": "object", "properties": {}}),
)


class Sink:
    def __init__(self):
        self.text = ""
        self.writes = []

    def write(self, text):
        self.text += text
        self.writes.append(text)

    def reset(self):
        self.text = ""


def accepts(name, arguments):
    return set(arguments) <= set(PROPERTIES) and "city" in arguments if name == "weather" else not arguments


def request(*messages, **fields):
    messages = messages or (UserMessage("Hello"),)
    return ModelRequest(messages=messages, transcript=messages, **{"accepts": accepts, **fields})


async def ask(model, *messages, sink=None, **fields):
    sink = sink or Sink()
    completion = await model.complete(request(*messages, **fields), sink)
    assert sink.text == completion.message.content
    return completion


async def answered(*replies, sink=None):
    """What a model with `TOOLS` on offer makes of these replies from its server."""
    with ModelServer(in_turn(*replies)) as server:
        return await ask(OpenAIChat("m", base_url=server.url), sink=sink, tools=TOOLS)


def calls_of(completion):
    return [(call.name, call.arguments) for call in completion.message.calls]
