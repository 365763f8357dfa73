"""pydantic-ai on Temporal. Each task is a workflow, whose model calls and tools are activities.

The argument is the server's address. The worker shares the client's process.
"""

import sys
import uuid

import uvloop
from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow, TemporalDurability
from pydantic_ai.messages import ModelMessage
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.speed import real_job
from benchmarks.speed.systems.pydantic_ai_team import Answer, agents, converse

QUEUE = "bench"
# A transfer runs in the workflow itself, so that each of its desk's steps is durable.
AGENTS = agents(TemporalDurability, real_job.TOOLS, metadata={"temporal": False})


@workflow.defn
class Task(PydanticAIWorkflow):
    __pydantic_ai_agents__ = AGENTS

    @workflow.run
    async def run(self, question: str, history: list[ModelMessage]) -> Answer:
        result = await AGENTS[0].run(question, message_history=history)
        return result.output, result.new_messages()


async def main(address: str) -> None:
    client = await Client.connect(address, plugins=[PydanticAIPlugin()])

    async def task(question: str, history: list[ModelMessage]) -> Answer:
        return await client.execute_workflow(Task.run, args=[question, history], id=uuid.uuid4().hex, task_queue=QUEUE)

    # The sandbox would import this module again for each task, and cost Temporal far more.
    async with Worker(client, task_queue=QUEUE, workflows=[Task], workflow_runner=UnsandboxedWorkflowRunner()):
        await converse(task)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
