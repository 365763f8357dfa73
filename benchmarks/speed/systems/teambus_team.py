"""The job as a teambus team, with default settings."""

from collections.abc import Callable
from typing import Any

from benchmarks.speed import job
from teambus import Agent, OpenAIChat, SwarmCenterTeam

model = OpenAIChat(job.MODEL, base_url=job.model_url())


def orders_agent(tool: Callable[[int], Any] = job.order_status, **options: Any) -> Agent:
    return Agent("orders", job.ORDERS, role=job.ORDERS_ROLE, model=model, tools=[tool], **options)


def support(orders: Agent, **options: Any) -> SwarmCenterTeam:
    triage = Agent("triage", job.TRIAGE, model=model)
    billing = Agent("billing", job.BILLING, role=job.BILLING_ROLE, model=model)
    return SwarmCenterTeam(triage, [orders, billing], name=job.TEAM, **options)


team = support(orders_agent())
