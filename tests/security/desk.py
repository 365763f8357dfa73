"""A team for these tests. The clerk calls the tool that a message names, and answers any other message with itself."""

import sys
from pathlib import Path

import anyio

from teambus import Agent, FunctionAgent, SwarmCenterTeam, tool
from teambus.testing import ScriptedModel, call
from teambus_protocol.schema.messages import current_request


@tool(approval=True)
def refund() -> str:
    return "refunded"


async def linger() -> str:
    Path("lingering").touch()
    try:
        await anyio.sleep_forever()
    finally:
        Path("lingering").unlink()


def serve(request):
    message, last = current_request(request.messages), request.messages[-1]
    if message not in ("refund", "linger"):
        return message
    return last.content if getattr(last, "name", "") == message else call(message)


team = SwarmCenterTeam(
    name="desk",
    triage=Agent("triage", model=ScriptedModel(lambda _: call("transfer_to_clerk"))),
    agents=[Agent("clerk", model=ScriptedModel(serve), tools=[refund, linger])],
    after_worker="stay",
    on_agent_changed=lambda event: print(f"now with {event.to_agent}", file=sys.stderr, flush=True),
)

shouter = FunctionAgent("shouter", lambda message: message.upper())
