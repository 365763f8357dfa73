"""Approvals that depend on the call, and decisions that change it. What runs is exactly what was approved."""

import asyncio
import contextlib
import datetime
import functools
import time

import pytest
from pydantic import BaseModel, field_validator

from teambus import Agent, InvalidInput, SwarmTeam, ToolContext, ToolSet, tool
from teambus.testing import ScriptedModel, call
from teambus_worker.tools import rules
from tests.support.commands import until

ran = []


def refunding(**options):
    def refund(amount: int, ctx: ToolContext, currency: str = "EUR", on: datetime.date | None = None) -> str:
        ran.append((amount, ctx.approval and ctx.approval.by))
        return f"refunded {amount}"

    return tool(refund, **options)


@pytest.fixture
async def submit(client):
    """Serves an agent whose one reply makes these calls of its one tool, and whose answer is their results."""
    ran.clear()
    async with contextlib.AsyncExitStack() as stack:

        async def submit(source, *calls):
            def reply(request):
                results = [message.content for message in request.messages if message.role == "tool"]
                return " | ".join(results) or [call(request.tools[0].name, **arguments) for arguments in calls]

            agent = Agent("clerk", model=ScriptedModel(reply), tools=[source])
            await stack.enter_async_context(SwarmTeam([agent], name="desk", processes=False))
            return await client.submit("desk", "go")

        yield submit


async def waits(task):
    async def settled():
        return (status := await task.status()) in ("done", "awaiting_approval") and status

    return await until(settled) == "awaiting_approval"


async def over_100(amount):
    return amount > 100


@pytest.mark.parametrize(
    ("rule", "amount", "expected"),
    [
        (lambda amount: amount > 100, 100, False),
        (lambda amount: amount > 100, "101", True),
        (over_100, 5, False),
        (lambda currency, limit=3: currency != "EUR", 5, False),
        (lambda **values: values["amount"] > 100, 5, False),
        (lambda ctx: not ctx.task_id, 5, False),
        (lambda amount: None, 5, True),
        (lambda amount: 0, 5, True),
        (lambda amount: 1 / 0, 5, True),
        (lambda amount: time.sleep(3) or False, 5, True),
    ],
)
async def test_only_false_lets_a_call_pass(submit, monkeypatch, rule, amount, expected):
    monkeypatch.setattr(rules, "RULE_SECONDS", 2)
    assert await waits(await submit(refunding(approval=rule), {"amount": amount})) is expected
    assert ran == ([] if expected else [(amount, None)])


class Desk(ToolSet):
    @tool(approval=lambda amount: amount > 100)
    def refund(self, amount: int) -> str:
        return "refunded"


class Branch(Desk):
    def refund(self, amount: int) -> str:
        return "refunded here"


def in_cents(refund):
    def pay(amount: int, ctx: ToolContext):
        return refund(amount * 100, ctx)

    return pay


@pytest.mark.parametrize(
    ("source", "arguments", "expected"),
    [
        (lambda: functools.partial(refunding(approval=over_100), amount=500), {}, True),
        (lambda: functools.partial(refunding(approval=over_100), amount=5), {}, False),
        (lambda: functools.partial(refunding(approval=over_100), 5), {}, True),
        (lambda: in_cents(refunding(approval=over_100)), {"amount": 5}, True),
        (lambda: tool(refunding(approval=True), approval=over_100), {"amount": 5}, True),
        (lambda: tool(refunding(approval=over_100), approval=True), {"amount": 5}, True),
        (lambda: tool(refunding(approval=over_100), approval=False), {"amount": 500}, True),
        (lambda: tool(refunding(approval=over_100), approval=lambda: False), {"amount": 500}, True),
        (lambda: tool(refunding(approval=over_100), timeout=5), {"amount": 5}, False),
        (Branch, {"amount": 500}, True),
        (Branch, {"amount": 5}, False),
    ],
)
async def test_a_rule_holds_through_whatever_wraps_its_tool(submit, source, arguments, expected):
    assert await waits(await submit(source(), arguments)) is expected


@pytest.mark.parametrize("rule", [lambda amout: False, lambda *values: False, lambda amount, /: False, "large"])
def test_a_rule_that_cannot_be_asked_is_an_error(rule):
    with pytest.raises(InvalidInput, match="approval"):
        refunding(approval=rule)


async def test_a_rule_that_changes_its_mind_asks_again_and_no_decision_is_lost(submit, client):
    answers = iter([True, False, True])
    task = await submit(refunding(approval=lambda: next(answers)), {"amount": 1}, {"amount": 2})
    for by in "first", "second":
        await client.approve((await until(client.approvals))[0].id, by=by)
    await task.result()
    assert sorted(ran) == [(1, "first"), (2, "second")]


async def test_changed_arguments_are_checked_run_told_and_kept(submit, client, cli):
    task = await submit(refunding(approval=over_100), {"amount": 900})
    [approval] = await until(client.approvals)
    for wrong in {"amount": "lots"}, {}, {"amount": 1, "to": "me"}, {"amount": 1, "on": "2026-13-45"}, [1]:
        with pytest.raises(InvalidInput, match="arguments"):
            await client.approve(approval.id, arguments=wrong)
    with pytest.raises(InvalidInput, match="is an approval"):
        await client.answer(approval.id, "yes")
    await asyncio.to_thread(cli, "approve", approval.id, "--arguments", "{amount: 4}", status=2)
    assert await client.approvals() == [approval]

    await asyncio.to_thread(cli, "approve", approval.id, "--by", "finance", "--arguments", '{"amount": 450}')
    assert '{"amount":450}' in (content := (await task.result()).content) and content.endswith("refunded 450")
    assert ran == [(450, "finance")]
    assert [(e.type, e.arguments["amount"], e.by) async for e in task.events() if e.arguments] == [
        ("approval_requested", 900, None),
        ("approval_decided", 450, "finance"),
        ("tool_call", 450, None),
    ]
    with pytest.raises(InvalidInput, match="already approved by 'finance'"):
        await client.deny(approval.id, by="audit")


class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def is_even(cls, number):
        assert number % 2 == 0, "it must be even"
        return number


async def test_changed_arguments_that_only_the_tool_can_refuse_do_not_run(submit, client):
    @tool(approval=True)
    def keep(value: Even) -> None:
        ran.append(value)

    task = await submit(keep, {"value": {"number": 2}})
    await client.approve((await until(client.approvals))[0].id, arguments={"value": {"number": 3}})
    assert "must be even" in (await task.result()).content and not ran


@pytest.mark.parametrize("early", [0.02, 0.002, 0])
async def test_of_a_decision_and_an_expiry_that_race_exactly_one_takes_effect(submit, client, early):
    task = await submit(refunding(approval=True, approval_timeout=1), {"amount": 1})
    [requested] = await until(client.approvals)
    await asyncio.sleep(requested.expires_at - time.time() - early)
    was_taken = False
    with contextlib.suppress(InvalidInput):
        await client.approve(requested.id)
        was_taken = True
    await task.result()
    assert [event.approved async for event in task.events() if event.type == "approval_decided"] == [was_taken]
    assert len(ran) == was_taken
