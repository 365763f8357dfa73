"""The job in langgraph-swarm, with checkpoints in a SQLite file."""

import uvloop
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph_swarm import create_handoff_tool, create_swarm

from benchmarks.speed import job
from benchmarks.speed.driver import drive
from benchmarks.speed.systems.openai_client import connection


async def main() -> None:
    options = connection()
    model = ChatOpenAI(model=job.MODEL, http_async_client=options.pop("http_client"), **options)
    to_orders = create_handoff_tool(agent_name="orders", description=job.ORDERS_ROLE)
    to_billing = create_handoff_tool(agent_name="billing", description=job.BILLING_ROLE)
    back = create_handoff_tool(agent_name="triage", name="transfer_back_to_triage")
    agents = [
        create_agent(model, [to_orders, to_billing], system_prompt=job.TRIAGE, name="triage"),
        create_agent(model, [job.order_status, back], system_prompt=job.ORDERS, name="orders"),
        create_agent(model, [back], system_prompt=job.BILLING, name="billing"),
    ]
    async with AsyncSqliteSaver.from_conn_string("checkpoints.sqlite") as saver:
        swarm = create_swarm(agents, default_active_agent="triage").compile(checkpointer=saver)

        async def ask(question: str, session: str) -> str:
            state = await swarm.ainvoke({"messages": [("user", question)]}, {"configurable": {"thread_id": session}})
            return state["messages"][-1].content

        await drive(ask)


if __name__ == "__main__":
    uvloop.run(main())
