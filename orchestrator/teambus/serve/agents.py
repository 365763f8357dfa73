"""The public classes of agent: a definition, and the means to run it alone."""

import threading
from collections.abc import Callable
from typing import Any, Generic, Self

import anyio

from teambus.client.locate import require_bus
from teambus.client.teams import meet
from teambus.local.jobs import WorkerJob, serve, serve_as_process
from teambus.serve.teams import SwarmTeam
from teambus.teams.agents import AnyAgent, RemoteDefinition
from teambus_protocol.schema.ids import service_queue
from teambus_protocol.schema.results import Output, Result
from teambus_protocol.schema.teams import AgentInfo
from teambus_worker.agent.base import LocalAgent
from teambus_worker.agent.function_agent import CodeAgent
from teambus_worker.agent.model_agent import ModelAgent
from teambus_worker.remote.a2a_agent import A2AMember
from teambus_worker.runtime.worker import AgentQueue
from teambus_worker.tools.toolset import ToolSet


class _RunsAlone(Generic[Output]):
    _team_of_one: SwarmTeam | None = None

    async def run(self, msg: str, **options: Any) -> Result[Output]:
        """Runs the agent alone, as a team of one, and takes what `team.run` takes. Its process lasts until `close`."""
        assert isinstance(self, AnyAgent)
        self._team_of_one = self._team_of_one or SwarmTeam([self])
        return await self._team_of_one.run(msg, **options)

    async def close(self) -> None:
        if self._team_of_one:
            await self._team_of_one.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_team_of_one"}


class _Serves(_RunsAlone[Output], LocalAgent):
    async def serve(self, url: str | None = None) -> None:
        """Makes this process the agent's worker, for the whole bus, until SIGTERM or Ctrl-C."""
        self.check()
        job = WorkerJob(self, (AgentQueue(service_queue(self.service_id)),))
        if threading.current_thread() is threading.main_thread():
            await serve_as_process(job, require_bus(url), lambda: None)
        else:
            await serve(job, require_bus(url), anyio.Event(), lambda _: None)


class Agent(ModelAgent[Output], _Serves[Output]):
    """A model with instructions and tools.

    Args:
        name: What results and events call it.
        instructions: Its system message, or a function of a `ToolContext` that writes it for each turn.
        role: One line that tells its colleagues what it is for.
        examples: Requests that it should get, for whoever routes to it.
        model: A model, an id, or a list of those to fall back through. By default `TEAMBUS_MODEL`.
        tools: Functions and toolsets. They run in the agent's process, on copies of what they capture.
        hooks: Functions `async def fn(call, ctx, run)` that surround each call of its tools.
        ask_user: It can ask the user a question, for which the task waits.
        output_type: A dataclass, msgspec or pydantic type that its answers must have.
        knowledge: Documents that it can search.
        retriever: A function of a query, to search with instead.
        service_id: The name under which `teambus worker` serves it to other teams.
        concurrency: Turns at once in each of its processes.
    """

    async def toolset(self, toolset: Callable[..., Any] | ToolSet) -> Self:
        await super().toolset(toolset)
        if self._team_of_one:
            await self._team_of_one.add_agent(self)
        return self


class FunctionAgent(CodeAgent, _Serves):
    """Plain code as a member: `fn(message)` or `fn(message, ctx)` returns its answer.

    If a crash interrupts it, it is run again only if `idempotent`; otherwise it fails with code `interrupted`.
    """


class RemoteAgent(_RunsAlone, RemoteDefinition):
    """An agent that a worker somewhere on the bus serves.

    `context_keys` are the only keys of the session's context that it gets, or may change. By default it has them all.
    """

    async def fetch_info(self) -> AgentInfo:
        """Asks the bus about the agent, and sets `name`. Raises `AgentUnavailable` if no worker serves it."""
        return await meet(self)


class A2AAgent(A2AMember, _Serves):
    """An agent of any framework, reached over A2A. Needs the `a2a` extra.

    Args:
        url: Where its card is, without `/.well-known/agent-card.json`. The card gives its role and examples.
        name: By default the card's, which is then fetched at once.
        headers: Sent to that URL's host and port, and to no other.
    """
