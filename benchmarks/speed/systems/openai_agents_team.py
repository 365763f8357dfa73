"""The job in the OpenAI Agents SDK, in memory. Run by itself, it is the script that answers one question."""

import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, handoff, set_tracing_disabled
from openai import AsyncOpenAI

from benchmarks.speed import job

set_tracing_disabled(True)


def triage_agent(client: AsyncOpenAI) -> Agent:
    model = OpenAIChatCompletionsModel(job.MODEL, client)
    triage = Agent(name="triage", instructions=job.TRIAGE, model=model)
    worker = {"model": model, "handoffs": [handoff(triage, tool_name_override="transfer_back_to_triage")]}
    tools = [function_tool(job.order_status)]
    orders = Agent(name="orders", instructions=job.ORDERS, handoff_description=job.ORDERS_ROLE, tools=tools, **worker)
    billing = Agent(name="billing", instructions=job.BILLING, handoff_description=job.BILLING_ROLE, **worker)
    triage.handoffs = [handoff(orders), handoff(billing)]
    return triage


if __name__ == "__main__":
    # For one task the default transport is the quicker, since it needs no further imports.
    triage = triage_agent(AsyncOpenAI(base_url=job.model_url(), api_key="unused"))
    print(Runner.run_sync(triage, sys.argv[1]).final_output, flush=True)
