"""A retry goes on from where a task stopped. The agents share the test's process, so that lists record what ran."""

import asyncio
import contextlib

import pytest

from teambus import (
    Agent,
    FunctionAgent,
    InvalidInput,
    Limits,
    OpenAIChat,
    Policy,
    StepFailed,
    SwarmCenterTeam,
    SwarmTeam,
    TaskFailed,
    Team,
    ToolContext,
    Workflow,
    tool,
)
from tests.support.commands import until
from tests.support.model_server import Calls, ModelServer, failure


class Shop:
    """The clerk calls the tools that the request names, and answers with their results. The server is strict."""

    def __init__(self):
        self.ran, self.broken, self.stuck = [], set(), True

    def reply(self, request):
        name, messages = request["model"], request["messages"]
        start = max(at for at, said in enumerate(messages) if said["role"] == "user" and "order" in said["content"])
        results = [said["content"] for said in messages[start:] if said["role"] == "tool"]
        wanted = messages[start]["content"].splitlines()[0].split()[1:]
        if name == "clerk" and len(results) < len(wanted):
            return Calls((wanted[len(results)], {}))
        if name == "triage" and not results:
            return Calls(("transfer_to_clerk", {}))
        if name == "leader" and not results:
            task = {"task_description": messages[start]["content"]}
            return Calls(*(("transfer_task_to_member", {"member_id": id, **task}) for id in ("clerk", "quick")))
        return failure(400) if name in self.broken else " | ".join(results)

    def agent(self, name):
        def charge():
            self.ran.append("charge")
            return "charged"

        async def ship():
            self.ran.append("ship")
            await asyncio.Event().wait()

        @tool(idempotent=True)
        async def look(ctx: ToolContext):
            self.ran.append(ctx.idempotency_key)
            await until(lambda: not self.stuck)
            return "looked"

        @tool(approval=True)
        def refund():
            self.ran.append("refund")
            return "refunded"

        return Agent(name, model=self.model(name), tools=[charge, ship, look, refund])

    def model(self, name):
        return OpenAIChat(name, base_url=self.server.url)

    def team(self, kind, **options):
        async def flow(message, ctx):
            return (await ctx.call("sell", "clerk", message)).content

        clerk, options = self.agent("clerk"), {"name": "shop", "processes": False, **options}
        quick = FunctionAgent("quick", lambda _: self.ran.append("quick") or "quick")
        match kind:
            case "alone":
                return SwarmTeam([clerk], **options)
            case "hub":
                return SwarmCenterTeam(self.agent("triage"), [clerk], **options)
            case "leader":
                return Team([clerk, quick], model=self.model("leader"), **options)
            case "workflow":
                return Workflow(flow, [clerk], **options)
        inner = Team([clerk, quick], name="clerk", model=self.model("leader"))
        return Workflow(flow, [inner], **options)


KINDS = ["alone", "hub", "leader", "workflow", "nested"]


@pytest.fixture
def shop(bus):
    with ModelServer((shop := Shop()).reply) as shop.server:
        yield shop
    assert shop.server.rejections == []


async def failed(task):
    with pytest.raises(TaskFailed) as raised:
        await task.result()
    return raised.value.result.error


@pytest.mark.parametrize("kind", KINDS)
async def test_a_task_whose_model_failed_at_the_end_repeats_no_tool(shop, client, kind):
    shop.broken = {"clerk", "leader", "triage"}
    async with shop.team(kind):
        first = await client.submit("shop", "order charge charge", task_id="t", session_id="s")
        assert (await failed(first)).code == "model"
        await failed(second := await first.retry())
        shop.broken = set()
        third = await first.retry()
        assert "charged | charged" in (await third.result()).content
        assert [second.task_id, third.task_id, (await first.retry()).task_id] == ["t~1", "t~2", "t~2"]
        assert shop.ran.count("charge") == 2 and shop.ran.count("quick") <= 1
        assert [event.retry_of async for event in third.events() if event.retry_of] == ["t~1"]

        asked_before = len(shop.server.requests)
        await client.run("shop", "order charge", session_id="s")
    assert str(shop.server.requests[asked_before]["messages"]).count("'order charge charge'") <= 1


@pytest.mark.parametrize("guarded", [False, True])
async def test_a_retry_takes_the_failed_tasks_place_in_the_history_and_in_forks(shop, client, guarded):
    async def said(session):
        return [message.content for message in await session.history() if message.content]

    shop.broken = {"clerk"}
    async with shop.team("alone", policy=Policy(rewrite_output=str.strip if guarded else None)) as team:
        await failed(task := await client.submit("shop", "order charge", task_id="t", session_id="s"))
        await failed(await task.retry())
        shop.broken = set()
        await client.run("shop", "order charge\nfor another", session_id="s")
        await (await task.retry()).result()

        session, tool_result = team.session("s"), [] if guarded else ["charged"]
        answer = [*tool_result, "charged"]
        assert await said(session) == ["order charge\nfor another", *answer, "order charge", *answer]
        assert await said(await session.fork()) == await said(session)
        assert await said(await session.fork("t")) == ["order charge", *tool_result]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_call_that_was_cut_off_stays_unknown_unless_it_is_idempotent(shop, client, kind):
    async with shop.team(kind):
        task = await client.submit("shop", "order charge ship look")
        await until(lambda: "ship" in shop.ran)
        await task.cancel()
        task = await task.retry()
        await until(lambda: len(shop.ran[-1]) > 10)
        await task.cancel()
        shop.stuck = False
        content = (await (await task.retry()).result()).content
    assert "charged" in content and "outcome is unknown" in content and "looked" in content
    charge, ship, key, same_key = [name for name in shop.ran if name != "quick"]
    assert (charge, ship, key) == ("charge", "ship", same_key)


@pytest.mark.parametrize("kind", ["hub", "leader", "nested"])
async def test_a_member_that_had_answered_is_not_asked_again(shop, client, kind):
    shop.broken = {"leader", "triage"}
    async with shop.team(kind):
        await failed(task := await client.submit("shop", "order charge"))
        shop.broken, asked = set(), len(shop.server.requests)
        assert "charged" in (await (await task.retry()).result()).content
    assert [request["model"] for request in shop.server.requests[asked:]] == ["triage" if kind == "hub" else "leader"]


@pytest.mark.parametrize("kind", ["alone", "nested"])
async def test_an_open_approval_is_asked_for_again(shop, client, kind):
    async with shop.team(kind):
        task = await client.submit("shop", "order charge refund")
        [old] = await until(client.approvals)
        await task.cancel()
        task = await task.retry()
        [new] = await until(client.approvals)
        assert "refund" not in shop.ran and new.id != old.id
        await client.approve(new.id)
        assert "charged | refunded" in (await task.result()).content


async def test_a_limit_starts_afresh(shop, client):
    async with shop.team("hub", limits=Limits(model_calls=3)):
        assert (await failed(task := await client.submit("shop", "order charge charge charge"))).code == "limit"
        assert (await (await task.retry()).result()).agent_name == "triage"
    assert shop.ran == ["charge"] * 3


async def test_a_function_that_was_cut_off_is_not_run_again_and_one_that_raised_is(client):
    ran = []

    async def work(message):
        ran.append(message)
        if message == "hang":
            await asyncio.Event().wait()
        return str(1 / (len(ran) - 1))

    async with SwarmTeam([FunctionAgent("work", work)], name="shop", processes=False, limits=Limits(deadline=2)):
        await failed(task := await client.submit("shop", "raise"))
        assert (await (await task.retry()).result()).content == "1.0"
        assert (await failed(task := await client.submit("shop", "hang"))).code == "deadline"
        for _ in range(2):
            assert (await failed(await task.retry())).code == "interrupted"
    assert ran == ["raise", "raise", "hang"]


async def test_a_workflow_runs_again_only_the_failures_that_nothing_was_built_upon(client):
    ran, broken = [], {"first card", "mail", "post"}

    def do(name):
        ran.append(name)
        if name in broken:
            raise ConnectionError(name)

    async def flow(message, ctx):
        try:
            await ctx.step("first card", do, "first card")
        except StepFailed:
            await ctx.step("second card", do, "second card")
        answer = await ctx.ask("sure", "Sure?")
        try:
            await asyncio.gather(*(ctx.step(name, do, name) for name in ("mail", "post", "file")))
        except StepFailed:
            await ctx.step("alarm", do, "alarm")
            raise
        return answer

    async with Workflow(flow, name="shop", processes=False):
        task = await client.submit("shop", "go")
        await client.answer((await until(client.questions))[0].id, "yes")
        assert "ConnectionError" in (await failed(task)).message
        broken.clear()
        with pytest.raises(InvalidInput, match=r"been stopped: 'alarm'\. They"):
            await task.retry()
        assert (await (await task.retry(force=True)).result()).content == "yes"
    assert sorted(ran) == ["alarm", "file", "first card", "mail", "mail", "post", "post", "second card"]


async def test_a_step_that_was_cut_off_stays_unknown(client):
    ran = []

    async def pay():
        ran.append("pay")
        await asyncio.Event().wait()

    async def flow(message, ctx):
        await ctx.step("pay", pay)

    async with Workflow(flow, name="shop", processes=False):
        task = await client.submit("shop", "go")
        await until(lambda: ran)
        await task.cancel()
        for _ in range(2):
            error = await failed(await task.retry())
            assert error.code == "interrupted" and "'pay'" in error.message
    assert ran == ["pay"]


async def test_a_task_that_is_running_or_done_is_not_retried(shop, client):
    async with shop.team("alone"):
        task = await client.submit("shop", "order look")
        await until(lambda: shop.ran)
        for status in "running", "done":
            with pytest.raises(InvalidInput, match=f"is {status}, so it cannot be retried"):
                await task.retry()
            shop.stuck = False
            await task.result()
        assert len([row async for row in client.tasks()]) == 1


async def test_two_retries_at_once_are_one_task(shop, client):
    shop.broken = {"clerk"}
    async with shop.team("alone"):
        await failed(task := await client.submit("shop", "order charge"))
        shop.broken, asked = set(), len(shop.server.requests)
        handles = await asyncio.gather(task.retry(), task.retry())
        with contextlib.suppress(TaskFailed):
            await handles[0].result()
    assert handles[0].task_id == handles[1].task_id and len(shop.server.requests) == asked + 1


async def test_the_command_line_retries_a_task_and_a_batchs_failed_rows(shop, cli):
    def run(*arguments, **options):
        return asyncio.to_thread(cli.json, *arguments, **options)

    batch = "submit", "shop", "--file", cli.write("rows.txt", "order charge\n" * 3), "--batch", "b"
    shop.broken = {"clerk"}
    async with shop.team("alone"):
        await run(*batch, status=1)
        shop.broken = set()
        assert [row["content"] for row in await run("retry", "b#1")] == ["charged"]
        assert [row["task_id"] for row in await run("tasks", "--status", "done")] == ["b#1~1"]
        assert [row["status"] for row in await run(*batch, status=1)] == ["done", "failed", "failed"]
        assert [row["task_id"] for row in await run(*batch, "--retry-failed")] == ["b#1~1", "b#2~1", "b#3~1"]
        await run(*batch[:4], "--retry-failed", status=2)
        await run("retry", "b#1~1", status=2)
    assert shop.ran == ["charge"] * 3
