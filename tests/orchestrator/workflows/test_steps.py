"""Steps, calls, waits and branches."""

import asyncio
import contextlib
import datetime
import socket
import subprocess
import threading
from dataclasses import dataclass

import pytest

from teambus import (
    Agent,
    FunctionAgent,
    InvalidInput,
    Limits,
    MemberFailed,
    Policy,
    StepFailed,
    TaskCancelled,
    TaskFailed,
    Team,
    ToolContext,
    Workflow,
    tool,
)
from teambus.testing import ScriptedModel, call
from tests.orchestrator.workflows.people import answer, failure_of
from tests.support.commands import until

loud = FunctionAgent("loud", str.upper)


async def test_steps_run_once_through_loops_branches_and_waits(start, client):
    ran = []

    async def flow(message, ctx):
        total = 0
        for number in range(3):
            total += await ctx.step(f"add {number}", lambda n: ran.append(n) or n, number)
            await ctx.sleep(f"rest {number}", 0)
        if await ctx.ask("which", f"Shout {total}?") == "yes":
            return {"said": (await ctx.call("shout", loud, message)).content}
        return "quiet"

    task = await start(flow, loud)
    await until(client.questions)
    assert await task.status() == "waiting"
    assert (await answer(client, "yes")).text == "Shout 3?"
    assert (await task.result()).content == '{"said":"GO"}' and ran == [0, 1, 2]
    history = await client.session("flow", "s").history()
    assert [(said.role, said.content) for said in history] == [("user", "go"), ("assistant", '{"said":"GO"}')]
    told = [event.tool async for event in task.events() if event.type in ("tool_call", "sleep_ended")]
    assert told == ["add 0", "rest 0", "add 1", "rest 1", "add 2", "rest 2"]

    again = await client.submit("flow", "again", session_id="s")
    await answer(client, "no")
    assert (await again.result()).content == "quiet" and ran == [0, 1, 2] * 2


async def test_one_branch_goes_on_while_another_waits(start, client):
    ran = []

    async def flow(message, ctx):
        async def chain():
            for number in range(3):
                reply = await ctx.call(f"call {number}", "loud", f"n{number}")
                await ctx.step(f"keep {number}", ran.append, reply.content)

        async with asyncio.TaskGroup() as group:
            asked = group.create_task(ctx.ask("ask", "Well?"))
            group.create_task(chain())
        return asked.result()

    task = await start(flow, loud)
    await until(lambda: len(ran) == 3)
    await answer(client, "well")
    assert (await task.result()).content == "well" and ran == ["N0", "N1", "N2"]


async def test_plain_steps_and_members_run_side_by_side(start):
    steps, members = asyncio.Barrier(3), asyncio.Barrier(3)

    async def meet(message):
        return str(await members.wait() >= 0)

    async def flow(message, ctx):
        async def late(number):
            await ctx.sleep(f"sleep {number}", number / 5)
            return (await ctx.call(f"call {number}", "meet", message)).content

        arrived = await asyncio.gather(*(ctx.step(f"step {number}", steps.wait) for number in range(3)))
        return [sorted(arrived), await asyncio.gather(*map(late, range(3)))]

    assert (
        await (await start(flow, FunctionAgent("meet", meet))).result()
    ).content == '[[0,1,2],["True","True","True"]]'


@pytest.mark.parametrize("start", ["replayed"], indirect=True)
async def test_a_race_ends_the_same_way_in_every_run(start, client):
    winners = []

    async def flow(message, ctx):
        racers = {asyncio.ensure_future(ctx.sleep(name, time)): name for name, time in (("slow", 0.6), ("quick", 0.2))}
        done, [loser] = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        winners.append(racers[done.pop()])
        await loser
        await ctx.sleep("once more", 0)

    assert (await (await start(flow)).result()).content == "Done."
    assert set(winners) == {"quick"} and len(winners) > 1


async def test_a_cancelled_question_is_withdrawn(start, client):
    async def flow(message, ctx):
        asked = asyncio.ensure_future(ctx.ask("first", "Too slow?"))
        await ctx.sleep("limit", 0.3)
        asked.cancel()
        return await ctx.ask("second", "And now?")

    task = await start(flow)

    async def only_the_second():
        return [question.text for question in await client.questions()] == ["And now?"]

    await until(only_the_second)
    await answer(client, "now")
    assert (await task.result()).content == "now"
    [first] = [event.question_id async for event in task.events() if event.type == "question_withdrawn"]
    with pytest.raises(InvalidInput, match="no longer needed"):
        await client.answer(first, "late")


@pytest.mark.parametrize("start", ["replayed"], indirect=True)
async def test_a_branch_in_the_background_has_ended_as_early_in_every_run(start, client):
    seen = []

    async def flow(message, ctx):
        early = asyncio.ensure_future(ctx.sleep("early", 0))
        await ctx.sleep("late", 0.3)
        seen.append(early.done())
        await ctx.sleep("once more", 0)

    await (await start(flow)).result()
    assert seen == [True, True]


async def test_failures_are_raised_in_the_code_and_stored(start):
    ran = []

    def broken(*_):
        ran.append("broken")
        raise KeyError("stock")

    async def flow(message, ctx):
        seen = []
        try:
            await ctx.step("look", broken)
        except StepFailed as error:
            seen.append(error.error_type)
        try:
            await ctx.call("ask", "member", message)
        except MemberFailed as error:
            seen += error.member, error.error.code
        await ctx.sleep("rerun", 0)
        return " ".join(seen)

    task = await start(flow, FunctionAgent("member", broken))
    assert (await task.result()).content == "KeyError member agent" and ran == ["broken"] * 2


@tool(approval=lambda amount: amount > 100)
def refund(amount: int):
    raise AssertionError


async def twice(ctx):
    for _ in range(2):
        with contextlib.suppress(Exception):
            await ctx.step("same", int)


async def changing(ctx):
    await ctx.step("stamp", str, datetime.datetime.now().isoformat())
    await ctx.sleep("rerun", 0)


async def paying(ctx):
    await ctx.step("pay", refund, 1)


async def spinning(ctx):
    asked = asyncio.ensure_future(ctx.ask("ask", "Well?"))
    while not asked.done():
        await asyncio.sleep(0)


async def changing_the_context(ctx):
    ctx.context["plan"] = "gold"


async def completing_in_any_order(ctx):
    list(asyncio.as_completed({ctx.step(name, int) for name in "ab"}))


async def exiting(ctx):
    raise SystemExit(3)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (twice, "'same' is used twice"),
        (changing, "'stamp' has come back with other arguments"),
        (
            lambda ctx: ctx.step("when", object),
            "'when' ran, and will not run again, but its value is lost",
        ),
        (lambda ctx: ctx.step("outer", lambda: ctx.sleep("inner", 1)), "'inner' is inside the step 'outer'"),
        (lambda ctx: ctx.step("called", "text"), "'called' cannot begin. It needs a function"),
        (paying, "'pay' cannot begin. Its function needs approval"),
        (lambda ctx: ctx.call("who", "nobody", "hi"), "'who' cannot begin. There is no member 'nobody'"),
        (lambda ctx: ctx.ask("what", " "), "'what' cannot begin. The message is empty"),
        (lambda ctx: ctx.sleep("nap", -1), "'nap' cannot begin. Its time must be"),
        (lambda ctx: ctx.sleep(None, 1), "step's name must be text"),
        (exiting, "SystemExit: 3"),
        (lambda ctx: ctx.step("again", int, retries=-1), "'again' cannot begin. retries must be"),
        (lambda ctx: asyncio.to_thread(int), "a thread or the network outside a step"),
        (lambda ctx: asyncio.open_connection("127.0.0.1", 9), "a socket outside a step"),
        (lambda ctx: socket.create_connection(("127.0.0.1", 9)), "a socket outside a step"),
        (lambda ctx: threading.Thread(target=int).start(), "a thread outside a step"),
        (lambda ctx: subprocess.run(["true"]), "another process outside a step"),
        (lambda ctx: asyncio.Event().wait(), "waits for something that is no step"),
        (spinning, "never waits"),
        (changing_the_context, "changes `ctx.context` outside a step"),
        (completing_in_any_order, "Give it a list"),
    ],
)
@pytest.mark.parametrize("start", ["replayed"], indirect=True)
async def test_a_mistake_fails_the_task_and_names_the_step(start, mistake, said):
    async def flow(message, ctx):
        await mistake(ctx)

    error = await failure_of(await start(flow, loud))
    assert error.code == "agent" and said in error.message


async def test_a_connection_that_is_open_already_is_refused_too(start):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as connection:

        async def flow(message, ctx):
            await ctx.step("inside", connection.sendall, b"inside")
            connection.sendall(b"outside")

        with pytest.raises(TaskFailed, match="a socket outside a step") as raised:
            await (await start(flow)).result()
        with server.accept()[0] as received:
            assert received.recv(100) == b"inside"
    assert [warning.code for warning in raised.value.result.warnings] == ["not_run"]


@pytest.mark.parametrize("fn", [lambda message, ctx: "sync", asyncio.Barrier(1).wait, "text"])
def test_a_workflow_needs_an_async_function_of_two_arguments(fn):
    with pytest.raises(InvalidInput, match="async def fn"):
        Workflow(fn)


async def test_calls_count_as_transfers_and_waits_do_not_count_against_the_deadline(start):
    async def flow(message, ctx):
        await ctx.sleep("longer than the deadline", 3.5)
        for number in range(3):
            await ctx.call(f"call {number}", "loud", message)

    error = await failure_of(await start(flow, loud, limits=Limits(transfers=2, deadline=3)))
    assert error.code == "limit"


async def test_a_cancel_stops_the_running_step_and_the_members(start):
    running = []

    async def forever(name):
        running.append(name)
        try:
            await asyncio.Event().wait()
        finally:
            running.remove(name)

    async def flow(message, ctx):
        await asyncio.gather(ctx.call("call", "member", "member"), ctx.step("step", forever, "step"))

    task = await start(flow, FunctionAgent("member", forever))
    await until(lambda: len(running) == 2)
    await task.cancel()
    with pytest.raises(TaskCancelled):
        await task.result()
    await until(lambda: not running)


async def test_a_nested_workflow_that_returns_leaves_nothing_running_or_waiting(start, client):
    async def inner(message, ctx):
        branches = [ctx.call("call", "asker", message), ctx.ask("ask", "Inner?"), ctx.sleep("limit", 0.5)]
        await asyncio.wait(map(asyncio.ensure_future, branches), return_when=asyncio.FIRST_COMPLETED)
        return "gave up"

    nested = Workflow(
        inner, [Agent("asker", model=ScriptedModel(lambda _: call("ask_user", question="Deep?")), ask_user=True)]
    )

    async def flow(message, ctx):
        replies = await asyncio.gather(ctx.call("one", nested, message), ctx.call("two", "inner", message))
        return await ctx.ask("last", " and ".join(reply.content for reply in replies))

    task = await start(flow, nested)

    async def only_the_last():
        return [question.text for question in await client.questions()] == ["gave up and gave up"]

    await until(only_the_last)
    await answer(client, "fine")
    assert (await task.result()).content == "fine"


async def test_a_model_can_delegate_to_a_workflow(bus):
    async def shout(message, ctx):
        """Shouts."""
        return await ctx.step("shout", str.upper, message)

    def lead(request):
        assert "- shout: Shouts." in request.system
        return call("forward_task_to_member", member_id="shout")

    async with Team([Workflow(shout)], mode="route", model=ScriptedModel(lead), processes=False) as team:
        assert (await team.run("hello")).content == "HELLO"


@dataclass
class Score:
    points: int


async def test_types_context_and_keys_reach_the_code(bus):
    keys = []

    def count(by, ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        ctx.context["total"] += by

    async def flow(message, ctx):
        score = (await ctx.call("judge", "judge", message)).output
        await ctx.step("one", count, score.points)
        await ctx.step("two", count, ctx.context["bonus"])
        return Score(score.points + 1)

    judge = Agent("judge", model=ScriptedModel(['{"points": 3}']), output_type=Score)
    async with Workflow(flow, [judge], output_type=Score, processes=False) as team:
        assert (await team.run("go", session_id="s", context={"total": 0, "bonus": 10})).output == Score(4)
        assert (await team.session("s").get_context())["total"] == 13 and len(set(keys)) == 2
        with pytest.raises(InvalidInput, match="cannot be switched"):
            await team.session("s").set_agent_name("judge")


async def test_the_policy_sees_questions_and_answers(start, client):
    async def flow(message, ctx):
        return await ctx.ask("second", await ctx.ask("first", "What shall I ask?"))

    policy = Policy(validate_input=lambda text: "rude" not in text, validate_output=lambda text: "secret" not in text)
    task = await start(flow, policy=policy)
    with pytest.raises(InvalidInput, match="policy refused"):
        await answer(client, "something rude")
    await answer(client, "a secret")
    assert (await failure_of(task)).code == "policy"
    assert [event.content async for event in task.events() if event.type == "question_asked"] == ["What shall I ask?"]


def test_many_workflows_run_at_once_under_a_low_limit_on_open_files(cli):
    script = """
        import asyncio, resource
        from teambus import Workflow

        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

        async def flow(message, ctx):
            await ctx.ask("ask", "Well?")

        async def main():
            async with Workflow(flow, processes=False) as team:
                tasks = [asyncio.ensure_future(team.run("go")) for _ in range(40)]
                while len(questions := await team.questions()) < 40 and not any(task.done() for task in tasks):
                    await asyncio.sleep(0.1)
                for question in questions:
                    await team.answer(question.id, "Yes")
                await asyncio.gather(*tasks)
                print(len(questions))

        asyncio.run(main())
    """
    assert cli.python(cli.write("script.py", script)).stdout == "40\n"
