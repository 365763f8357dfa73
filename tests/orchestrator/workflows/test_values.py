"""Typed messages, values and outputs, the context, further attempts, and what a member is shown."""

import datetime
import subprocess
import sys
import uuid
from dataclasses import dataclass
from decimal import Decimal

import pydantic
import pytest

from teambus import Agent, FunctionAgent, InvalidInput, SwarmTeam, Team, ToolContext
from teambus.testing import ScriptedModel, call
from teambus_worker.workflow import context
from tests.orchestrator.workflows.people import codes, failure_of


class Receipt(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    total: Decimal = pydantic.Field(alias="totalAmount")


@dataclass
class Order:
    item: str
    due: datetime.date


async def test_a_message_and_a_steps_value_have_their_types(start):
    async def charge(order: Order) -> list[Receipt]:
        return [Receipt(totalAmount=Decimal("9.95"))]

    def sloppy() -> str:
        return {"not": "text"}

    async def flow(order: Order, ctx):
        [receipt] = await ctx.step("charge", charge, order)
        plain = await ctx.step("plain", lambda: order), await ctx.step("sloppy", sloppy)
        await ctx.step("file", str, receipt)
        await ctx.sleep("run again", 0)
        return repr((order.due.year, receipt.total, *plain))

    result = await (await start(flow, message=Order("lamp", datetime.date(2030, 1, 2)))).result()
    assert result.content == "(2030, Decimal('9.95'), {'item': 'lamp', 'due': '2030-01-02'}, {'not': 'text'})"
    assert result.warnings == []


async def test_what_a_type_makes_up_is_made_once(start):
    async def flow(sent: Receipt, ctx):
        told = (await ctx.call("call", "clerk", "go")).output
        filed = await ctx.step("file", str, f"{sent.id} {told.id}")
        await ctx.sleep("run again", 0)
        return filed == f"{sent.id} {told.id}"

    clerk = Agent("clerk", model=ScriptedModel(['{"totalAmount": 1}']), output_type=Receipt)
    assert (await (await start(flow, clerk, message='{"totalAmount": 2}')).result()).content == "true"


async def test_a_value_that_cannot_come_back_whole_is_reported(start):
    class Login(pydantic.BaseModel):
        password: pydantic.SecretStr

    def log_in() -> Login:
        return Login(password="secret")

    async def flow(message, ctx):
        await ctx.step("log in", log_in)

    assert codes(await (await start(flow)).result()) == ["not_stored"]


@pytest.mark.parametrize("message", ["a lamp", {"item": "lamp"}, 7])
async def test_a_message_of_the_wrong_type_fails_before_any_step(start, message):
    ran = []

    async def flow(order: Order, ctx):
        await ctx.step("first", ran.append, 1)

    assert "so no step was run" in (await failure_of(await start(flow, message=message))).message and not ran


async def test_only_a_workflow_takes_a_value(client):
    async with SwarmTeam([FunctionAgent("a", str)], name="plain", processes=False) as team:
        with pytest.raises(InvalidInput, match="must be text, not dict"):
            await team.run({"item": "lamp"})
    assert [row async for row in client.tasks()] == []


async def test_steps_change_the_context_and_it_reads_the_same_in_every_run(start, client):
    def upgrade(ctx: ToolContext):
        ctx.context["plan"] += "+"

    async def flow(message, ctx):
        await ctx.step("set", lambda: ctx.context.update(plan="gold"))
        first = await ctx.step("first", str, ctx.context["plan"])
        await ctx.step("upgrade", upgrade)
        await ctx.sleep("run again", 0)
        return [first, ctx.context["plan"]]

    assert (await (await start(flow)).result()).content == '["gold","gold+"]'
    assert await client.session("flow", "s").get_context() == {"plan": "gold+"}


async def test_attempts_share_a_key_and_a_retry_has_them_all_again(start, monkeypatch):
    monkeypatch.setattr(context, "FIRST_BACKOFF_SECONDS", 0.05)
    keys = []

    def charge(ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        if len(keys) < 5:
            raise ConnectionError("busy")
        return "charged"

    async def flow(message, ctx):
        return await ctx.step("charge", charge, retries=2)

    task = await start(flow)
    assert "busy" in (await failure_of(task)).message and len(keys) == 3
    result = await (await task.retry()).result()
    assert (result.content, result.warnings, len(keys), len(set(keys))) == ("charged", [], 5, 1)


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_member_is_shown_only_its_conversation(start, client, is_nested):
    def recite(request):
        return "+".join(message.content for message in request.messages if message.role == "user")

    def lead(request):
        if request.messages[-1].role == "tool":
            return request.messages[-1].content
        return call("transfer_task_to_member", member_id="clerk", task_description=request.messages[-1].content)

    async def flow(message, ctx):
        calls = [("ann", None), ("bob", None), ("cy", "cy"), ("di", "di"), ("cy again", "cy")]
        replies = [await ctx.call(text, "desk", f"{message} {text}", conversation=name) for text, name in calls]
        return "|".join(reply.content.rpartition(": ")[2] for reply in replies)

    desk = Agent("desk", model=ScriptedModel(recite))
    if is_nested:
        desk = Team([Agent("clerk", model=ScriptedModel(recite))], name="desk", model=ScriptedModel(lead))
    assert (await (await start(flow, desk, message="1")).result()).content == "1 ann|1 bob|1 cy|1 di|1 cy+1 cy again"
    later = await client.run("flow", "2", session_id="s")
    assert later.content.split("|")[:4] == ["2 ann", "2 bob", "1 cy+1 cy again+2 cy", "1 di+2 di"]


@pytest.mark.system
def test_a_checker_knows_a_steps_type(tmp_path):
    code = """
from teambus import WorkflowContext
def count() -> int: ...
async def name() -> str: ...
async def flow(message: str, ctx: WorkflowContext) -> None:
    reveal_type((await ctx.step("a", count), await ctx.step("b", name)))
"""
    (tmp_path / "flow.py").write_text(code)
    command = [sys.executable, "-m", "mypy", "--disable-error-code", "empty-body", tmp_path / "flow.py"]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert 'is "tuple[int, str]"' in said.replace("builtins.", "")


async def test_a_results_output_has_the_id_that_was_stored(client):
    class Ticket(pydantic.BaseModel):
        id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)

    clerk = Agent("clerk", model=ScriptedModel(["{}"]), output_type=Ticket)
    async with SwarmTeam([clerk], name="plain", processes=False) as team:
        told = await team.run("go")
    assert (await client.task(told.task_id).result()).output == {"id": str(told.output.id)}
