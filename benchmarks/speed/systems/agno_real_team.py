"""The job of real size in agno, with its sessions in memory. Triage is a team's leader and delegates.

The leader is sent the whole conversation. A desk is sent its own earlier runs, with their tools' results, and the
team's earlier questions and answers. agno does not show one agent the results of another's tools.
"""

import uvloop
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.openai import OpenAIChat
from agno.run.team import TeamRunEvent
from agno.team import Team

from benchmarks.speed import job, real_job
from benchmarks.speed.driver import drive
from benchmarks.speed.systems.openai_client import client


def support() -> Team:
    model = OpenAIChat(id=job.MODEL, async_client=client())

    def settings(name: str) -> dict[str, object]:
        return {
            "name": name,
            "instructions": real_job.instructions(name),
            "model": model,
            "tools": list(real_job.TOOLS),
            "add_history_to_context": True,
            "num_history_runs": real_job.CONVERSATION,
            "telemetry": False,
        }

    return Team(
        members=[Agent(role=role, **settings(name)) for name, role in real_job.DESKS.items()],
        db=InMemoryDb(),
        cache_session=True,  # It holds only the latest session, so it helps most with one conversation at a time.
        add_team_history_to_members=True,
        num_team_history_runs=real_job.CONVERSATION,
        **settings(real_job.TRIAGE),
    )


async def main() -> None:
    team = support()

    async def streamed(question: str, session: str) -> str:
        events = team.arun(question, session_id=session, stream=True)
        return "".join([event.content or "" async for event in events if event.event == TeamRunEvent.run_content])

    await drive(streamed, real_job)


if __name__ == "__main__":
    uvloop.run(main())
