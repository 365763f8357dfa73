"""Hooks around tool calls and steps."""

import asyncio
import contextlib
import functools
from contextvars import ContextVar

import pytest

from teambus import (
    Agent,
    InvalidInput,
    RemoteAgent,
    StepFailed,
    SwarmTeam,
    TaskFailed,
    Team,
    ToolContext,
    ToolError,
    Workflow,
    tool,
)
from teambus.testing import ScriptedModel, call
from tests.support.commands import until


def pay_then_tell(request):
    last = request.messages[-1]
    return last.content if last.role == "tool" else call("pay", euros=5)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def clerk(paid):
    def pay(euros: int) -> str:
        paid.append(euros)
        return "card 4111"

    return functools.partial(Agent, "clerk", model=ScriptedModel(pay_then_tell), tools=[pay])


def wrapping(mark):
    async def hook(call, ctx, run):
        return f"{mark}({await run()})"

    return hook


async def run_with(agent, hook):
    async with SwarmTeam([agent], hooks=[hook], processes=False) as team:
        events = [event async for event in team.stream("Pay.", user_id="ann")]
    return events[-1].result, str(events)


async def test_the_outer_teams_hooks_are_outermost_and_the_agents_innermost(bus, clerk):
    inner = SwarmTeam([clerk(hooks=[wrapping("agent")])], name="inner", hooks=[wrapping("inner")])
    leader = ScriptedModel([call("forward_task_to_member", member_id="inner")])
    async with Team([inner], mode="route", model=leader, hooks=[wrapping("a"), wrapping("b")]) as team:
        assert (await team.run("Pay.")).content == "a(b(inner(agent(card 4111))))"


async def test_only_what_the_hook_returns_is_shown_and_the_call_runs_once(bus, clerk, paid):
    async def screen(call, ctx, run):
        await run()
        return f"{ctx.user_id} {call.name} {call.arguments} {(await run())[:4]}"

    result, events = await run_with(clerk(), screen)
    assert (result.content, paid) == ("ann pay {'euros': 5} card", [5]) and "4111" not in events


async def refuse(call, ctx, run):
    raise ToolError("Not today.")


async def forget_to_run(call, ctx, run):
    pass


async def change_arguments(call, ctx, run):
    call.arguments["euros"] = 1
    return await run()


@pytest.mark.parametrize(
    ("hook", "told"), [(refuse, "Not today"), (forget_to_run, "was not run"), (change_arguments, "was not run")]
)
async def test_a_call_that_a_hook_does_not_let_run_is_told_as_failed(bus, clerk, paid, hook, told):
    result, _ = await run_with(clerk(), hook)
    assert told in result.content and not paid and [each.code for each in result.warnings] == ["tool_failed"]


async def test_a_hook_that_raises_afterwards_withholds_the_result_of_a_call_that_ran(bus, clerk, paid):
    async def crash(call, ctx, run):
        raise ValueError(f"Cannot screen {await run()}")

    result, events = await run_with(clerk(), crash)
    assert result.content.startswith("This call ran") and paid == [5] and "4111" not in events
    assert [each.code for each in result.warnings] == ["not_stored"]


async def test_a_hook_gets_the_tools_own_exception_and_its_context_variables_reach_the_tool(bus, clerk):
    secret = ContextVar("secret")

    def pay(euros: int):
        raise KeyError(secret.get())

    async def hook(call, ctx, run):
        secret.set("s3")
        try:
            return await run()
        except KeyError as error:
            return f"caught {error}"

    assert (await run_with(clerk(tools=[pay]), hook))[0].content == "caught 's3'"


async def test_a_call_that_a_hook_gives_up_on_has_an_unknown_outcome(bus, clerk):
    began = asyncio.Event()

    async def pay(euros: int):
        began.set()
        await asyncio.Event().wait()

    async def impatient(call, ctx, run):
        running = asyncio.ensure_future(run())
        await began.wait()
        running.cancel()
        return "It failed."

    result, _ = await run_with(clerk(tools=[pay]), impatient)
    assert [each.code for each in result.warnings] == ["outcome_unknown"]


async def test_a_hook_comes_after_approval_and_sees_what_was_approved(bus, clerk):
    seen = []

    @tool(approval=True)
    def pay(euros: int):
        return "Paid."

    async def audit(call, ctx, run):
        seen.append((call.arguments, ctx.approval.by))
        return await run()

    async with SwarmTeam([clerk(tools=[pay])], hooks=[audit], processes=False) as team:
        for decide in (team.deny, functools.partial(team.approve, by="eve", arguments={"euros": 2})):
            async for event in team.stream("Pay."):
                if event.type == "approval_requested":
                    assert not seen
                    await decide(event.approval_id)
    assert seen == [({"euros": 2}, "eve")]


async def test_a_step_is_hooked_once_and_one_whose_result_is_withheld_never_runs_again(bus, client, paid):
    seen = []

    def pay(euros):
        paid.append(euros)

    async def hook(call, ctx, run):
        seen.append((call.name, call.arguments))
        if call.name == "refused":
            raise ToolError("No.")
        await run()
        raise ToolError("Secret.")

    async def flow(message, ctx):
        with contextlib.suppress(StepFailed):
            await ctx.step("refused", pay, 1)
        await ctx.step("withheld", pay, 2, retries=3)

    async with Workflow(flow, name="flow", hooks=[hook], processes=False):
        task = await client.submit("flow", "Go.")
        for _ in range(2):
            with pytest.raises(TaskFailed, match="ran, and will not run again"):
                await task.result()
            task = await task.retry(force=True)
    assert paid == [2] and seen == [("refused", {"euros": 1}), ("withheld", {"euros": 2})]


async def test_a_local_stand_in_has_the_teams_hooks_and_a_remote_one_is_refused(bus, cli, clerk):
    cli.write("far.py", "from teambus import *\nagent = FunctionAgent('helper', str, service_id='far')")
    cli.start("worker", "far.py")
    helper = Agent("helper", model=ScriptedModel([]))
    async with SwarmTeam([clerk(), helper], hooks=[wrapping("team")], processes=False) as team:
        await team.session("s").set_agent_ref("clerk", clerk())
        assert (await team.run("Pay.", session_id="s")).content == "team(card 4111)"
        await team.add_agent(clerk())
        assert (await team.run("Pay.")).content == "team(card 4111)"
        for swap in (team.session("s").set_agent_ref("clerk", RemoteAgent("far")), team.add_agent(RemoteAgent("far"))):
            with pytest.raises(InvalidInput, match="could not for a remote agent"):
                await swap
        with pytest.raises(InvalidInput, match="would not use its new hooks"):
            team.hooks = []


APP = """
from teambus import Agent, SwarmTeam
from teambus.testing import ScriptedModel
from tests.worker.tools.test_hooks import pay_then_tell, wrapping
def pay(euros: int): return "card"
clerk = Agent("clerk", model=ScriptedModel(pay_then_tell), tools=[pay])
team = SwarmTeam([clerk], name="shop", hooks={})
"""


async def test_a_worker_with_older_code_leaves_turns_to_one_that_has_the_hooks(bus, cli, client):
    cli.write("old.py", APP.format("[]"))
    cli.write("new.py", APP.format("[wrapping('new')]"))
    old = cli.start("worker", "old.py", "--agent", "clerk")
    cli.start("coordinator", "new.py")
    task = await client.submit("shop", "Pay.")
    await until(lambda: "has its team's hooks" in old.output)
    cli.start("worker", "new.py:clerk")
    assert (await task.result()).content == "new(card)"


@pytest.mark.parametrize("hooks", [refuse, [print], [lambda call, ctx, run: run()], [asyncio.sleep], [None], "refuse"])
def test_a_mistake_in_declaring_hooks_is_an_error(clerk, hooks):
    for declare in (clerk, functools.partial(SwarmTeam, [clerk()])):
        with pytest.raises(InvalidInput, match="hook"):
            declare(hooks=hooks)


@pytest.mark.parametrize("sent", [{"account": "7"}, {"arguments": {"account": 7}}, {"account": None}, {}])
async def test_a_hook_sees_the_values_that_the_tool_gets_and_no_secret_of_it(bus, sent):
    def balance(ctx: ToolContext, key: str, account: int = 7) -> str:
        return "It ran."

    async def tell(call, ctx, run):
        return repr(call.arguments)

    def reply(request):
        return request.messages[-1].content if request.messages[-1].role == "tool" else call("balance", **sent)

    agent = Agent("clerk", model=ScriptedModel(reply), tools=[functools.partial(balance, key="secret")])
    assert (await run_with(agent, tell))[0].content == "{'account': 7}"


async def test_run_can_be_awaited_twice_at_once(bus, clerk, paid):
    async def twice(call, ctx, run):
        return " ".join(await asyncio.gather(run(), run()))

    result, _ = await run_with(clerk(), twice)
    assert (result.content, result.warnings, paid) == ("card 4111 card 4111", [], [5])


async def test_a_hook_that_forgets_to_return_the_result_does_not_lose_it_in_silence(bus, clerk):
    async def forget(call, ctx, run):
        await run()

    result, _ = await run_with(clerk(), forget)
    assert "return await run()" in result.content and [each.code for each in result.warnings] == ["not_stored"]
