"""The job of real size in pydantic-ai, for either durable engine. Triage calls a desk from a tool.

Triage is sent the whole conversation, which the client keeps in memory. A desk is sent only its question.
"""

from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from typing import Any

from pydantic_ai import Agent, RunContext, Tool
from pydantic_ai.messages import AgentStreamEvent, ModelMessage
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.speed import job, real_job
from benchmarks.speed.driver import drive
from benchmarks.speed.systems.openai_client import client

Answer = tuple[str, list[ModelMessage]]
"""With the messages that its task has added."""


async def read_stream(_: RunContext[None], events: AsyncIterable[AgentStreamEvent]) -> None:
    """With a handler, replies are streamed. Unlike teambus's, this text is not passed on to another process."""
    async for _event in events:
        pass


def agents(durability: Callable[..., Any], tools: Sequence[Any], **transfer_options: Any) -> list[Agent[None, str]]:
    """Triage comes first."""
    model = OpenAIChatModel(job.MODEL, provider=OpenAIProvider(openai_client=client()))

    def agent(name: str, *more_tools: Tool[None]) -> Agent[None, str]:
        return Agent(
            model,
            name=name,
            instructions=real_job.instructions(name),
            tools=[*tools, *more_tools],
            capabilities=[durability(event_stream_handler=read_stream)],
        )

    def transfer_to(desk: Agent[None, str], role: str) -> Tool[None]:
        async def transfer(ctx: RunContext[None]) -> str:
            return (await desk.run(ctx.prompt)).output

        return Tool(transfer, name=f"transfer_to_{desk.name}", description=role, **transfer_options)

    desks = [agent(name) for name in real_job.DESKS]
    return [agent(real_job.TRIAGE, *map(transfer_to, desks, real_job.DESKS.values())), *desks]


async def converse(run: Callable[[str, list[ModelMessage]], Awaitable[Answer]]) -> None:
    sessions: dict[str, list[ModelMessage]] = {}

    async def ask(question: str, session: str) -> str:
        answer, added = await run(question, sessions.setdefault(session, []))
        sessions[session] += added
        return answer

    await drive(ask, real_job)
