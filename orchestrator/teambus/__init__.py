"""Teams of language-model agents, a process each, on NATS.

The public API is `__all__` and `teambus.testing`. Each name is imported on first use, so that a command or a worker
loads only what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from teambus.client.client import Client
    from teambus.client.handle import TaskHandle
    from teambus.client.session import Session
    from teambus.serve.agents import Agent, FunctionAgent, RemoteAgent
    from teambus.serve.teams import SwarmCenterTeam, SwarmTeam, Team
    from teambus.teams.policy import Policy
    from teambus_protocol.schema.changes import Approval
    from teambus_protocol.schema.errors import (
        AgentUnavailable,
        BusUnavailable,
        InvalidInput,
        MissingExtra,
        ModelError,
        NotFound,
        StoreFull,
        TaskCancelled,
        TaskConflict,
        TaskFailed,
        TeambusError,
        TeamUnavailable,
        ToolError,
        WaitTimeout,
    )
    from teambus_protocol.schema.events import Event
    from teambus_protocol.schema.limits import Limits
    from teambus_protocol.schema.results import Result, Usage
    from teambus_protocol.schema.teams import AgentInfo
    from teambus_worker.knowledge import Knowledge, Passage
    from teambus_worker.models.base import Completion, Model, ModelRequest
    from teambus_worker.models.openai.model import OpenAIChat
    from teambus_worker.models.provider.model import ProviderModel
    from teambus_worker.models.semantic import SemanticRouter
    from teambus_worker.tools.base import ToolContext, Transfer
    from teambus_worker.tools.options import tool
    from teambus_worker.tools.toolset import ToolSet
    from teambus_worker.toolsets.files import FileManagerToolSet
    from teambus_worker.toolsets.mcp import MCPToolSet
    from teambus_worker.toolsets.python import PythonInterpreterToolSet, PythonTools
    from teambus_worker.toolsets.web import DuckDuckGo, WebToolSet

__all__ = [
    "Agent",
    "AgentInfo",
    "AgentUnavailable",
    "Approval",
    "BusUnavailable",
    "Client",
    "Completion",
    "DuckDuckGo",
    "Event",
    "FileManagerToolSet",
    "FunctionAgent",
    "InvalidInput",
    "Knowledge",
    "Limits",
    "MCPToolSet",
    "MissingExtra",
    "Model",
    "ModelError",
    "ModelRequest",
    "NotFound",
    "OpenAIChat",
    "Passage",
    "Policy",
    "ProviderModel",
    "PythonInterpreterToolSet",
    "PythonTools",
    "RemoteAgent",
    "Result",
    "SemanticRouter",
    "Session",
    "StoreFull",
    "SwarmCenterTeam",
    "SwarmTeam",
    "TaskCancelled",
    "TaskConflict",
    "TaskFailed",
    "TaskHandle",
    "Team",
    "TeamUnavailable",
    "TeambusError",
    "ToolContext",
    "ToolError",
    "ToolSet",
    "Transfer",
    "Usage",
    "WaitTimeout",
    "WebToolSet",
    "tool",
]

_HOMES = {
    "teambus.serve.agents": ("Agent", "FunctionAgent", "RemoteAgent"),
    "teambus.client.client": ("Client",),
    "teambus.client.handle": ("TaskHandle",),
    "teambus.client.session": ("Session",),
    "teambus.teams.policy": ("Policy",),
    "teambus.serve.teams": ("SwarmCenterTeam", "SwarmTeam", "Team"),
    "teambus_protocol.schema.changes": ("Approval",),
    "teambus_protocol.schema.events": ("Event",),
    "teambus_protocol.schema.limits": ("Limits",),
    "teambus_protocol.schema.results": ("Result", "Usage"),
    "teambus_protocol.schema.teams": ("AgentInfo",),
    "teambus_worker.knowledge": ("Knowledge", "Passage"),
    "teambus_worker.models.openai.model": ("OpenAIChat",),
    "teambus_worker.models.base": ("Completion", "Model", "ModelRequest"),
    "teambus_worker.models.provider.model": ("ProviderModel",),
    "teambus_worker.models.semantic": ("SemanticRouter",),
    "teambus_worker.tools.base": ("ToolContext", "Transfer"),
    "teambus_worker.tools.options": ("tool",),
    "teambus_worker.tools.toolset": ("ToolSet",),
    "teambus_worker.toolsets.files": ("FileManagerToolSet",),
    "teambus_worker.toolsets.mcp": ("MCPToolSet",),
    "teambus_worker.toolsets.python": ("PythonInterpreterToolSet", "PythonTools"),
    "teambus_worker.toolsets.web": ("DuckDuckGo", "WebToolSet"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'teambus' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names), "teambus_protocol.schema.errors")
        globals()[name] = value = getattr(importlib.import_module(home), name)
        return value


def __dir__() -> list[str]:
    return __all__
