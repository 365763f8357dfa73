"""The team that the conformance suites call.

The A2A suite says what it wants of an agent in each message's id, with which a task's id begins.
"""

import json

from teambus import Agent, Attachment, Workflow
from teambus.testing import ScriptedModel, call

ANSWERS = {
    "tck-artifact-text": "Generated text content",
    "tck-stream-artifact-text": "Streamed text content",
    "tck-artifact-data": {"key": "value", "count": 42},
}


def write() -> Attachment:
    return Attachment(b"tck", "text/plain", "output.txt")


writer = Agent(
    "writer", model=ScriptedModel(lambda r: "Done." if r.messages[-1].role == "tool" else call("write")), tools=[write]
)


async def scenario(message, ctx):
    if ctx.task_id.startswith("tck-input-required"):
        await ctx.ask("first", "What else?")
    elif ctx.task_id.startswith("test-resubscribe"):
        await ctx.sleep("work", 4)
    elif "artifact-file" in ctx.task_id:
        await ctx.call("file", writer, message)
    elif ctx.task_id.startswith("tck-reject-task"):
        raise ValueError("rejected")
    answer = next((answer for start, answer in ANSWERS.items() if ctx.task_id.startswith(start)), "Hello from TCK")
    return json.dumps(answer)


team = Workflow(scenario, [writer], name="sample", output_type=str | dict, role="Does as the conformance suites ask")
