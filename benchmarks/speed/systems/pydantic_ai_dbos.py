"""pydantic-ai on DBOS. Each task is a workflow, whose model calls and tools are steps.

The argument is PostgreSQL's URL.
"""

import sys

import uvloop
from dbos import DBOS
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.messages import ModelMessage

from benchmarks.speed import real_job
from benchmarks.speed.systems.pydantic_ai_team import Answer, agents, converse


async def main(url: str) -> None:
    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "WARNING"})
    triage, *_ = agents(DBOSDurability, [DBOS.step()(tool) for tool in real_job.TOOLS])

    @DBOS.workflow()
    async def task(question: str, history: list[ModelMessage]) -> Answer:
        result = await triage.run(question, message_history=history)
        return result.output, result.new_messages()

    DBOS.launch()
    await converse(task)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
