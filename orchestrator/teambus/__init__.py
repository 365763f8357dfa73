"""Teams of language-model agents, a process each, on NATS.

The public API is `__all__` and `teambus.testing`. Each name is imported on first use, so that a command or a worker
loads only what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from teambus.client.client import Client as Client
    from teambus.client.handle import TaskHandle as TaskHandle
    from teambus.client.listing import Page as Page
    from teambus.client.model_calls import ModelCall as ModelCall
    from teambus.client.repeats import OpenRequest as OpenRequest, UnclearRepeat as UnclearRepeat
    from teambus.client.session import Session as Session
    from teambus.client.submit import SubmitOptions as SubmitOptions
    from teambus.client.teams import MemberView as MemberView, TeamView as TeamView
    from teambus.client.triggers import TriggerView as TriggerView
    from teambus.client.usage import UsageRow as UsageRow
    from teambus.client.view import TaskView as TaskView, WaitView as WaitView
    from teambus.serve.agents import (
        A2AAgent as A2AAgent,
        Agent as Agent,
        FunctionAgent as FunctionAgent,
        RemoteAgent as RemoteAgent,
    )
    from teambus.serve.teams import (
        SwarmCenterTeam as SwarmCenterTeam,
        SwarmTeam as SwarmTeam,
        Team as Team,
        Workflow as Workflow,
    )
    from teambus.teams.policy import Policy as Policy
    from teambus.teams.triggers import Schedule as Schedule, Subscription as Subscription
    from teambus_protocol.schema.calls import Approval as Approval, Question as Question
    from teambus_protocol.schema.errors import (
        AgentUnavailable as AgentUnavailable,
        BusUnavailable as BusUnavailable,
        InvalidInput as InvalidInput,
        MemberFailed as MemberFailed,
        MissingExtra as MissingExtra,
        ModelError as ModelError,
        NotFound as NotFound,
        OutcomeUnknown as OutcomeUnknown,
        StepFailed as StepFailed,
        StoreFull as StoreFull,
        TaskCancelled as TaskCancelled,
        TaskConflict as TaskConflict,
        TaskFailed as TaskFailed,
        TeambusError as TeambusError,
        TeamUnavailable as TeamUnavailable,
        ToolError as ToolError,
        WaitTimeout as WaitTimeout,
    )
    from teambus_protocol.schema.events import Event as Event
    from teambus_protocol.schema.limits import Limits as Limits, Quota as Quota
    from teambus_protocol.schema.messages import Attachment as Attachment
    from teambus_protocol.schema.results import Result as Result, TaskWarning as TaskWarning, Usage as Usage
    from teambus_protocol.schema.teams import AgentInfo as AgentInfo
    from teambus_worker.knowledge import Knowledge as Knowledge, Passage as Passage
    from teambus_worker.models.base import Completion as Completion, Model as Model, ModelRequest as ModelRequest
    from teambus_worker.models.openai.model import OpenAIChat as OpenAIChat
    from teambus_worker.models.prices import Price as Price
    from teambus_worker.models.provider.model import ProviderModel as ProviderModel
    from teambus_worker.models.semantic import SemanticRouter as SemanticRouter
    from teambus_worker.tools.base import ToolContext as ToolContext, Transfer as Transfer
    from teambus_worker.tools.hooks import HookedCall as HookedCall
    from teambus_worker.tools.options import tool as tool
    from teambus_worker.tools.toolset import ToolSet as ToolSet
    from teambus_worker.toolsets.files import FileManagerToolSet as FileManagerToolSet
    from teambus_worker.toolsets.mcp import MCPToolSet as MCPToolSet
    from teambus_worker.toolsets.python import (
        PythonInterpreterToolSet as PythonInterpreterToolSet,
        PythonTools as PythonTools,
    )
    from teambus_worker.toolsets.web import DuckDuckGo as DuckDuckGo, WebToolSet as WebToolSet
    from teambus_worker.workflow.context import WorkflowContext as WorkflowContext

_HOMES = {
    "teambus.serve.agents": ("A2AAgent", "Agent", "FunctionAgent", "RemoteAgent"),
    "teambus.client.client": ("Client",),
    "teambus.client.handle": ("TaskHandle",),
    "teambus.client.listing": ("Page",),
    "teambus.client.model_calls": ("ModelCall",),
    "teambus.client.repeats": ("OpenRequest", "UnclearRepeat"),
    "teambus.client.submit": ("SubmitOptions",),
    "teambus.client.teams": ("MemberView", "TeamView"),
    "teambus.client.triggers": ("TriggerView",),
    "teambus.teams.triggers": ("Schedule", "Subscription"),
    "teambus.client.usage": ("UsageRow",),
    "teambus.client.view": ("TaskView", "WaitView"),
    "teambus.client.session": ("Session",),
    "teambus.teams.policy": ("Policy",),
    "teambus.serve.teams": ("SwarmCenterTeam", "SwarmTeam", "Team", "Workflow"),
    "teambus_protocol.schema.calls": ("Approval", "Question"),
    "teambus_protocol.schema.events": ("Event",),
    "teambus_protocol.schema.limits": ("Limits", "Quota"),
    "teambus_protocol.schema.results": ("Result", "TaskWarning", "Usage"),
    "teambus_protocol.schema.messages": ("Attachment",),
    "teambus_worker.models.prices": ("Price",),
    "teambus_protocol.schema.teams": ("AgentInfo",),
    "teambus_worker.knowledge": ("Knowledge", "Passage"),
    "teambus_worker.models.openai.model": ("OpenAIChat",),
    "teambus_worker.models.base": ("Completion", "Model", "ModelRequest"),
    "teambus_worker.models.provider.model": ("ProviderModel",),
    "teambus_worker.models.semantic": ("SemanticRouter",),
    "teambus_worker.tools.base": ("ToolContext", "Transfer"),
    "teambus_worker.tools.hooks": ("HookedCall",),
    "teambus_worker.tools.options": ("tool",),
    "teambus_worker.tools.toolset": ("ToolSet",),
    "teambus_worker.toolsets.files": ("FileManagerToolSet",),
    "teambus_worker.toolsets.mcp": ("MCPToolSet",),
    "teambus_worker.toolsets.python": ("PythonInterpreterToolSet", "PythonTools"),
    "teambus_worker.toolsets.web": ("DuckDuckGo", "WebToolSet"),
    "teambus_worker.workflow.context": ("WorkflowContext",),
    "teambus_protocol.schema.errors": (
        *("TeambusError", "InvalidInput", "MissingExtra", "NotFound", "TaskConflict", "ModelError", "ToolError"),
        *("AgentUnavailable", "BusUnavailable", "StoreFull", "TeamUnavailable"),
        *("TaskCancelled", "TaskFailed", "WaitTimeout"),
        *("MemberFailed", "OutcomeUnknown", "StepFailed"),
    ),
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> Any:
        if (home := next((module for module, names in _HOMES.items() if name in names), None)) is None:
            raise AttributeError(f"module 'teambus' has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(home), name)
        return value

    def __dir__() -> list[str]:
        return __all__
