"""The job in AutoGen over its gRPC runtime. The arguments are the host's address and this process's part."""

import json
import sys

import uvloop
from autogen_core import AgentId, MessageContext, RoutedAgent, message_handler, try_get_known_serializers_for_type
from autogen_core.models import (
    AssistantMessage,
    FunctionExecutionResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    SystemMessage,
    UserMessage,
)
from autogen_core.tools import FunctionTool
from autogen_ext.models.openai import OpenAIChatCompletionClient
from autogen_ext.runtimes.grpc import GrpcWorkerAgentRuntime, GrpcWorkerAgentRuntimeHost
from pydantic import BaseModel

from benchmarks.speed import job
from benchmarks.speed.driver import drive
from benchmarks.speed.systems.openai_client import connection

BACK = "transfer_back_to_triage"
MODEL_INFO = dict.fromkeys(("vision", "json_output", "structured_output"), False) | {
    "function_calling": True,
    "family": "unknown",
}


def transfer(name: str, target: str, description: str) -> FunctionTool:
    async def transferred() -> str:
        return f"Transferred to {target}."

    return FunctionTool(transferred, description, name=name)


_back = transfer(BACK, "triage", "Hand back to triage")
AGENTS = {
    "triage": (
        job.TRIAGE,
        [
            transfer("transfer_to_orders", "orders", job.ORDERS_ROLE),
            transfer("transfer_to_billing", "billing", job.BILLING_ROLE),
        ],
    ),
    "orders": (job.ORDERS, [FunctionTool(job.order_status, job.order_status.__doc__), _back]),
    "billing": (job.BILLING, [_back]),
}


class Conversation(BaseModel):
    messages: list[LLMMessage]


class Member(RoutedAgent):
    """The conversation travels in the message, so one instance serves every session."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        instructions, tools = AGENTS[name]
        self._system = SystemMessage(content=instructions)
        self._tools = {tool.name: tool for tool in tools}
        self._schemas = [tool.schema for tool in tools]
        self._model = OpenAIChatCompletionClient(model=job.MODEL, model_info=MODEL_INFO, **connection())

    @message_handler
    async def take_turn(self, message: Conversation, ctx: MessageContext) -> Conversation:
        while True:
            reply = await self._model.create([self._system, *message.messages], tools=self._schemas)
            message.messages.append(AssistantMessage(content=reply.content, source=self.id.type))
            if isinstance(reply.content, str):
                return message
            (call,) = reply.content
            output = await self._tools[call.name].run_json(json.loads(call.arguments), ctx.cancellation_token)
            result = FunctionExecutionResult(call_id=call.id, name=call.name, content=output, is_error=False)
            message.messages.append(FunctionExecutionResultMessage(content=[result]))
            if call.name == BACK:
                return message
            if (target := call.name.removeprefix("transfer_to_")) in AGENTS:
                message = await self.send_message(message, AgentId(target, "default"))


async def main(address: str, part: str) -> None:
    if part == "host":
        host = GrpcWorkerAgentRuntimeHost(address)
        host.start()
        await host.stop_when_signal()
        return
    runtime = GrpcWorkerAgentRuntime(address)
    runtime.add_message_serializer(try_get_known_serializers_for_type(Conversation))
    await runtime.start()
    if part in AGENTS:
        await Member.register(runtime, part, lambda: Member(part))
        print("ready", flush=True)
        await runtime.stop_when_signal()
        return

    async def ask(question: str, _session: str) -> str:
        opening = Conversation(messages=[UserMessage(content=question, source="user")])
        return (await runtime.send_message(opening, AgentId("triage", "default"))).messages[-1].content

    await drive(ask)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
