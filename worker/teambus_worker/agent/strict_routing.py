"""Strict routing: a router that answered in prose is made to choose from a list.

`tool_choice: required` would be simpler, but not every server honours it. A JSON schema with an enum is enforced.
"""

import re

from msgspec.structs import replace

from teambus_protocol.schema.errors import ToolError
from teambus_protocol.schema.ids import new_call_id
from teambus_protocol.schema.messages import AssistantMessage, ToolCall
from teambus_protocol.schema.teams import Colleague
from teambus_worker.agent.colleagues import meant
from teambus_worker.agent.view import without_calls
from teambus_worker.models.base import ModelRequest, Route

_LAST_STRING = re.compile(r'"([^"]*)"[^"]*$')


def as_choice(request: ModelRequest) -> ModelRequest:
    options = "\n".join(f"- {route.id}: {route.role or route.name}" for route in request.routes)
    question = f'Choose who should handle the last request:\n{options}\nReply with JSON: {{"member_id": "..."}}'
    schema = {
        "type": "object",
        "properties": {"member_id": {"type": "string", "enum": [route.id for route in request.routes]}},
        "required": ["member_id"],
        "additionalProperties": False,
    }
    messages = without_calls(request.messages)
    return replace(request, system=f"{request.system}\n\n{question}", messages=messages, tools=(), schema=schema)


def chosen(reply: AssistantMessage, routes: tuple[Route, ...]) -> AssistantMessage | None:
    """The call that the reply's choice amounts to."""
    quoted = _LAST_STRING.search(reply.content)
    colleagues = [Colleague(route.id, route.name) for route in routes]
    try:
        found = colleagues[0] if len(routes) == 1 else meant(quoted[1] if quoted else reply.content, colleagues)
    except ToolError:
        return None
    route = routes[colleagues.index(found)]
    call = ToolCall(new_call_id(), route.tool, route.arguments, implied=True)
    return AssistantMessage(calls=(call,), agent_name=reply.agent_name, model=reply.model)
