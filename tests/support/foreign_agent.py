"""An A2A agent that has no teambus in it: a LangGraph graph behind the A2A SDK's server.

"hold TAG" runs a tool that waits for the ledger, "ask" asks a question, "fail" fails, "chart" sends data and a
file, and all else is echoed.
"""

import socket
import sys
from typing import TypedDict

import uvicorn
from a2a import types as a2a
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Value
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from starlette.applications import Starlette

from tests.support.desk import Ledger


class State(TypedDict):
    text: str


async def act(state):
    word, _, tag = state["text"].partition(" ")
    if word == "hold":
        Ledger().note("hold", tag)
        await Ledger().released(tag)
    return {"text": interrupt("Which city?") if word == "ask" else state["text"]}


graph = StateGraph(State).add_node(act).add_edge(START, "act").compile(InMemorySaver())


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        text, updater = context.get_user_input(), TaskUpdater(event_queue, context.task_id, context.context_id)
        files = [part.filename for part in context.message.parts if part.raw]
        Ledger().note("message", text, task=context.task_id, context=context.context_id, files=files)
        if text.startswith("silent"):
            await Ledger().released(text)
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await updater.start_work()
        if text == "fail":
            return await updater.failed(updater.new_agent_message([a2a.Part(text="The radar is down.")]))
        if text == "chart":
            data = a2a.Part(data=ParseDict({"order": 1042, "rain": 0.5}, Value()))
            await updater.add_artifact([data, a2a.Part(raw=b"day,rain", media_type="text/csv", filename="rain.csv")])
            return await updater.complete()
        if not context.current_task:
            await updater.add_artifact([a2a.Part(text="Sunny: ")], "forecast")
        given = Command(resume=text) if context.current_task else {"text": text}
        state = await graph.ainvoke(given, {"configurable": {"thread_id": context.task_id}})
        if "__interrupt__" in state:
            return await updater.requires_input(
                updater.new_agent_message([a2a.Part(text=state["__interrupt__"][0].value)])
            )
        await updater.add_artifact([a2a.Part(text=state["text"])], "forecast", append=True, last_chunk=True)
        return await updater.complete()

    async def cancel(self, context, event_queue):
        Ledger().note("cancel", "")
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class Forgetful(InMemoryTaskStore):
    """It keeps no task that has ended, if the ledger says so."""

    async def get(self, task_id, context):
        task = await super().get(task_id, context)
        has_ended = task and task.status.state == a2a.TaskState.TASK_STATE_COMPLETED
        return None if has_ended and Ledger().find("forget") else task


def main(binding="JSONRPC", elsewhere=None):
    """With `elsewhere`, the card sends callers there. Only with JSON-RPC does it offer streaming."""
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    card = a2a.AgentCard(
        name="weather",
        description="Forecasts the weather",
        version="1",
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        supported_interfaces=[{"url": elsewhere or url, "protocol_binding": binding, "protocol_version": "1.0"}],
        capabilities={"streaming": binding == "JSONRPC"},
        skills=[{"id": "forecast", "name": "forecast", "description": "For a city", "tags": ["sky"]}],
    )
    handler = DefaultRequestHandler(Executor(), Forgetful(), card)
    calls = create_jsonrpc_routes(handler, "/") if binding == "JSONRPC" else create_rest_routes(handler)
    routes = Starlette(routes=[*create_agent_card_routes(card), *calls])

    async def app(scope, receive, send):
        Ledger().note("request", url, key=dict(scope["headers"]).get(b"x-key", b"").decode())
        await routes(scope, receive, send)

    print(f"{url} is ready", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off")).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
