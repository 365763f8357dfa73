"""The job of real size as a teambus team, with default settings."""

from benchmarks.speed import job, real_job
from teambus import Agent, OpenAIChat, SwarmCenterTeam

model = OpenAIChat(job.MODEL, base_url=job.model_url())


def agent(name: str, role: str | None = None) -> Agent:
    return Agent(name, real_job.instructions(name), role=role, model=model, tools=real_job.TOOLS)


team = SwarmCenterTeam(agent(real_job.TRIAGE), [agent(*desk) for desk in real_job.DESKS.items()], name=job.TEAM)
