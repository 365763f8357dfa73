"""The tool by which an agent puts a question to the user."""

from collections.abc import Callable

from teambus_protocol.schema.errors import ToolError
from teambus_protocol.schema.messages import Json, ToolSpec
from teambus_worker.tools.base import Tool, ToolContext, ToolOptions
from teambus_worker.tools.toolset import ToolSet

_SPEC = ToolSpec(
    "ask_user",
    "Ask the user a question, and get their answer. Use it when you need something that only they can tell you.",
    {"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]},
)


class AskUser(ToolSet):
    def tools(self) -> list[Tool]:
        return [Tool(_SPEC, _check, ToolOptions(idempotent=True, asks_user=True))]


def _check(arguments: Json, _: ToolContext) -> Callable[[], str]:
    if not isinstance(question := arguments.get("question"), str) or not question.strip():
        raise ToolError("ask_user needs 'question', as text.")
    return lambda: question
