"""A message that joins a running task, with real processes."""

import os
import signal

import pytest

from teambus import (
    Agent,
    Attachment,
    FunctionAgent,
    InvalidInput,
    Limits,
    Policy,
    SwarmCenterTeam,
    SwarmTeam,
    TaskCancelled,
    TaskFailed,
    Team,
    ToolContext,
    Workflow,
)
from teambus.testing import ScriptedModel, call
from tests.support.commands import until
from tests.support.desk import Ledger, desk, hold, lookup, refund, this_task, worker
from tests.support.streams import copies_of

pytestmark = pytest.mark.usefixtures("bus", "ledger")


async def slow_to_decide(request):
    """For "pay 11", thinks until "11" is released, and then pays. Its answer lists the user's messages."""
    message, since = this_task(request)
    tag = message.split()[-1]
    if not any(each.role == "tool" and each.name == "lookup" for each in since):
        Ledger().note("think", tag)
        await Ledger().released(tag)
        return call("lookup", tag=tag)
    return " / ".join(each.content for each in request.messages if each.role == "user")


def payer():
    return Agent("payer", model=ScriptedModel(slow_to_decide), tools=[lookup])


def delegating_to(member):
    def lead(request):
        message, since = this_task(request)
        results = [each.content for each in request.messages if each.role == "tool"]
        return (
            " | ".join(results)
            if since
            else call("transfer_task_to_member", member_id=member, task_description=message)
        )

    return ScriptedModel(lead)


def forwarding_to(member):
    return ScriptedModel(lambda _: call("forward_task_to_member", member_id=member))


def transferring_to(member):
    return Agent("triage", model=ScriptedModel(lambda r: "Done." if this_task(r)[1] else call(f"transfer_to_{member}")))


def led(mode, member, **options):
    model = (forwarding_to if mode == "route" else delegating_to)(member.name)
    return Team([member], mode=mode, model=model, processes=False, **options)


TEAMS = {
    "swarm": lambda **options: SwarmTeam([payer()], **options),
    "hub": lambda **options: SwarmCenterTeam(transferring_to("payer"), [payer()], processes=False, **options),
    "route": lambda **options: led("route", payer(), **options),
    "coordinate": lambda **options: led("coordinate", payer(), **options),
    "nested": lambda **options: led("coordinate", led("route", payer(), name="inner"), **options),
}


async def steer(client, message, team="t", **options):
    return await client.submit(team, message, session_id="s", when_busy="steer", **options)


async def begin(client, message, team="t"):
    return await client.submit(team, message, session_id="s", task_id="first")


def paid(ledger):
    return [row["tag"] for row in ledger.find("lookup")]


@pytest.mark.parametrize("kind", TEAMS)
async def test_a_correction_stops_the_call_that_has_not_begun(kind, client, ledger):
    async with TEAMS[kind](name="t"):
        first = await begin(client, "pay 11")
        await ledger.sees("think", "11")
        second = await steer(client, "I meant 12", task_id="second")
        assert await second.status() == "queued"
        ledger.release("12"), ledger.release("11")
        result = await second.result()
        assert result == await first.result() and result.task_id == "first" and not result.warnings
        assert paid(ledger) == ["12"]

        said = [each.content for each in await client.session("t", "s").history() if each.role == "user"]
        assert said == ["pay 11", "I meant 12"]
        assert await (await steer(client, "I meant 12", task_id="second")).result() == result
        assert [row.task_id async for row in client.tasks("t")] == ["first"]
        assert await second.inspect() == await first.inspect() and (await second.view()).task_id == "first"

        events = [event async for event in second.events()]
        assert [(event.type, event.task_id) for event in events[:2]] == [
            ("task_accepted", "second"),
            ("task_joined", "first"),
        ]
        assert events[1:] == [event async for event in first.events()][-len(events) + 1 :]
        for count, event in enumerate(events, 1):
            assert [later async for later in second.events(after=event.cursor)] == events[count:]


async def test_a_stream_that_joins_has_the_answers_text(client, ledger):
    async with TEAMS["swarm"](name="t") as team:
        await begin(client, "pay 11")
        await ledger.sees("think", "11")
        text = ""
        async for event in team.stream("I meant 12", session_id="s", when_busy="steer"):
            ledger.release("11")
            if event.type == "turn_started":
                ledger.release("12")
            text += event.text or ""
    assert event.result.content == "pay 11 / I meant 12" and event.result.content.startswith(text)


async def test_a_call_under_way_finishes_and_is_told_as_done(client, ledger):
    async with desk("t", processes=False):
        first = await begin(client, "orders hold:a lookup:b")
        await ledger.sees("hold", "a")
        await steer(client, "orders lookup:c")
        ledger.release("a")
        result = await first.result()
        history = [each.content for each in await client.session("t", "s").history()]
    assert paid(ledger) == ["c"] and not result.warnings and history.index("held a") < history.index("orders lookup:c")


async def test_a_leader_and_its_member_both_know_what_was_done_before_the_stop(client, ledger):
    async with led("coordinate", worker("orders"), name="t"):
        first = await begin(client, "hold:a lookup:b")
        await ledger.sees("hold", "a")
        await steer(client, "lookup:c")
        ledger.release("a")
        result = await first.result()
        calls = [each for each in await first.inspect() if each.agent_name == "orders"]
    assert paid(ledger) == ["c"] and "It had already used hold" in result.content and not result.warnings
    assert 'hold was used with {"tag":"a"} and gave: held a' in calls[-1].request.messages[1]["content"]


@pytest.mark.parametrize("depth", [0, 2])
async def test_an_open_approval_is_withdrawn(depth, client, ledger):
    inner = led("route", worker("orders"), name="inner")
    async with led("coordinate", inner, name="t") if depth else desk("t", processes=False):
        first = await begin(client, "orders refund:11")
        [approval] = await until(client.approvals)
        await steer(client, "orders lookup:12")
        with pytest.raises(InvalidInput):
            await client.approve(approval.id)
        await first.result()
        assert [e.withdrawn async for e in first.events() if e.type == "approval_decided"] == [True]
    assert not ledger.find("refund") and paid(ledger) == ["12"] and not await client.approvals()


async def test_a_question_takes_it_as_its_answer_and_the_call_beside_it_is_not_run(client, ledger):
    script = ScriptedModel([[call("ask_user", question="Which?"), call("lookup", tag="11")], "Done."])
    async with SwarmTeam([Agent("a", model=script, tools=[lookup], ask_user=True)], name="t", processes=False):
        await begin(client, "pay")
        await until(client.questions)
        assert (await (await steer(client, "12")).result()).task_id == "first"
        results = {each.name: each.content for each in await client.session("t", "s").history() if each.role == "tool"}
    assert results["ask_user"] == "12" and "not run" in results["lookup"] and not paid(ledger)


async def test_a_workflow_takes_a_message_only_as_the_answer_to_a_question_that_is_open(client, ledger):
    async def flow(message, ctx):
        if message != "start":
            return f"new: {message}"
        await ctx.step("hold", hold, "a")
        return await ctx.ask("which", "Which?")

    async with Workflow(flow, name="t", processes=False):
        await begin(client, "start")
        await ledger.sees("hold", "a")
        early = await steer(client, "too early")
        ledger.release("a")
        await until(client.questions)
        answered = await (await steer(client, "this one")).result()
        assert (answered.task_id, answered.content) == ("first", "this one")
        assert (await early.result()).content == "new: too early"


async def test_a_nested_workflow_finishes_its_step_begins_no_other_and_cleans_up(client, ledger):
    async def flow(message, ctx):
        if message != "start":
            return "Nothing to do."
        try:
            await ctx.step("reserve", hold, "a")
            await ctx.step("charge", lookup, "charge")
        except BaseException:
            await ctx.step("release", lookup, "release")
            raise

    async with led("coordinate", Workflow(flow, name="flow"), name="t"):
        first = await begin(client, "start")
        await ledger.sees("hold", "a")
        await steer(client, "stop")
        ledger.release("a")
        result = await first.result()
    assert paid(ledger) == ["release"] and "reserve, release" in result.content
    assert [(warning.code, "'charge'" in warning.message) for warning in result.warnings] == [("not_run", True)]


async def test_a_function_is_never_given_a_request_that_it_has_acted_on(client, ledger):
    async def clerk(message):
        Ledger().note("clerk", message)
        return await hold(message)

    async with SwarmCenterTeam(transferring_to("clerk"), [FunctionAgent("clerk", clerk)], name="t", processes=False):
        first = await begin(client, "11")
        await ledger.sees("hold", "11")
        await steer(client, "12")
        ledger.release("11"), ledger.release("12")
        await first.result()
    assert [row["tag"] for row in ledger.find("clerk")] == ["11", "12"]


async def test_a_member_is_given_the_request_together_with_its_correction(client, ledger):
    async with TEAMS["route"](name="t"):
        first = await begin(client, "pay 11")
        await ledger.sees("think", "11")
        await steer(client, "I meant 12")
        ledger.release("12"), ledger.release("11")
        assert (await first.result()).content == "pay 11\n\nI meant 12"


@pytest.mark.parametrize("ending", ["answer", "cancel", "limit"])
async def test_a_message_that_cannot_join_starts_the_next_task(ending, client, ledger):
    limits = Limits(model_calls=1 if ending == "limit" else 100)
    async with SwarmTeam([worker("a")], name="t", limits=limits, processes=False):
        first = await begin(client, "think:a" if ending in ("answer", "cancel") else "hold:a")
        await until(lambda: ledger.find("think") or ledger.find("hold"))
        second = await steer(client, "hello")
        if ending == "cancel":
            await first.cancel()
        ledger.release("a")
        result = await second.result()
    assert (result.task_id, result.content) == (second.task_id, "a: hello")


async def test_a_task_at_its_limit_is_stopped_all_the_same(client, ledger):
    async with TEAMS["swarm"](name="t", limits=Limits(model_calls=1), processes=False):
        first = await begin(client, "pay 11")
        await ledger.sees("think", "11")
        await steer(client, "I meant 12")
        ledger.release("11")
        with pytest.raises(TaskFailed, match="limit of 1 model calls"):
            await first.result()
        await ledger.sees("think", "12")
        ledger.release("12")
    assert "11" not in paid(ledger)


async def test_a_huge_message_with_parameters_of_its_own_joins_too(client, ledger):
    def reply(request):
        last = request.messages[-1]
        return f"{len(last.content)} {request.params}" if request.messages[1:] else call("refund", tag="11")

    async with SwarmTeam([Agent("a", model=ScriptedModel(reply), tools=[refund])], name="t", processes=False):
        await begin(client, "pay")
        await until(client.approvals)
        result = await (await steer(client, "x" * 3_000_000, temperature=0)).result()
    assert (result.task_id, result.content) == ("first", "3000000 {'temperature': 0}")


async def test_a_member_that_had_made_many_calls_remembers_each(client, ledger):
    reads = " ".join(f"lookup:{number}{'x' * 900}" for number in range(30))
    async with led("coordinate", worker("orders"), name="t"):
        first = await begin(client, f"{reads} lookup:last hold:a")
        await ledger.sees("hold", "a")
        await steer(client, "Go on")
        ledger.release("a")
        await first.result()
        [*_, last] = [each for each in await first.inspect() if each.agent_name == "orders"]
    assert 'lookup was used with {"tag":"last"}' in last.request.messages[-2]["content"]


async def test_another_member_and_the_planner_are_shown_what_the_message_corrects(client, ledger):
    def lead(request):
        return call("forward_task_to_member", member_id="other" if request.messages[1:] else "orders")

    def plan(request):
        Ledger().note("plan", request.messages[-1].content)
        return "DONE"

    other = Agent("other", model=ScriptedModel(lambda request: " | ".join(each.content for each in request.messages)))
    options = {"model": ScriptedModel(lead), "reasoning_model": ScriptedModel(plan), "processes": False}
    async with Team([worker("orders"), other], name="t", mode="route", **options):
        first = await begin(client, "hold:a")
        await ledger.sees("hold", "a")
        await steer(client, "In Ghent")
        ledger.release("a")
        request, done, correction = (await first.result()).content.split(" | ")
    assert (request, correction) == ("hold:a", "In Ghent") and "already used hold" in done
    assert "hold:a\n\nIn Ghent" in ledger.find("plan")[-1]["tag"]


async def test_the_policy_sees_it_and_a_refusal_leaves_the_task_alone(client, ledger):
    policy = Policy(lambda text: "bad" not in text, rewrite_input=lambda text: text.replace("4111", "card"))
    async with TEAMS["swarm"](name="t", policy=policy, processes=False):
        first = await begin(client, "pay 11")
        await ledger.sees("think", "11")
        with pytest.raises(TaskFailed, match="policy refused"):
            await (await steer(client, "bad")).result()
        assert not [e async for e in client.session("t", "s").events(follow=False) if e.type == "turn_finished"]
        await steer(client, "use 4111")
        ledger.release("card"), ledger.release("11")
        assert (await first.result()).content == "pay 11 / use card"
        assert not await copies_of("use 4111", client)
        await client.session("t", "s").delete()
        assert not await copies_of("use card", client)


async def test_whoever_follows_a_joined_message_sees_no_text_that_an_output_policy_withholds(client, ledger):
    async with desk("t", processes=False, policy=Policy(rewrite_output=lambda _: "Hidden.")):
        await begin(client, "orders hold:a")
        await ledger.sees("hold", "a")
        second = await steer(client, "orders lookup:b hold:c")
        ledger.release("a")
        await ledger.sees("hold", "c")
        events = []
        async for event in second.events():
            events.append(event)
            if event.tool == "lookup":
                ledger.release("c")
    assert "found b" not in str(events) and events[-1].result.content == "Hidden."


async def test_its_id_cancels_and_retries_the_task_and_a_fork_has_it(client, ledger):
    async with TEAMS["swarm"](name="t", processes=False):
        await begin(client, "pay 11")
        await ledger.sees("think", "11")
        second = await steer(client, "I meant 12")
        ledger.release("11")
        await ledger.sees("think", "12")
        await second.cancel()
        with pytest.raises(TaskCancelled):
            await client.task("first").result()
        ledger.release("12")
        result = await (await second.retry()).result()
        assert (result.task_id, result.content, paid(ledger)) == ("first~1", "pay 11 / I meant 12", ["12"])
        fork = await client.session("t", "s").fork()
        assert (await client.run("t", "and 12", session_id=fork.id)).content == "pay 11 / I meant 12 / and 12"


async def test_a_search_finds_a_task_and_its_retry_by_the_words_of_a_correction(client, ledger):
    async def found(search):
        return [row.task_id async for row in client.tasks(search=search)]

    async with TEAMS["swarm"](name="t", processes=False):
        await begin(client, "pay 11")
        await ledger.sees("think", "11")
        second = await steer(client, "I meant twelve")
        ledger.release("11")
        await ledger.sees("think", "twelve")
        assert await found("twelve") == ["first"]
        await second.cancel()
        ledger.release("twelve")
        await (retry := await second.retry()).result()
        await client.run("t", "pay twelve", session_id="s", task_id="next")
    assert await found("pay MEANT") == ["first~1", "first"] and await found("thirteen") == []
    assert (await retry.view()).corrections == ["I meant twelve"]


async def test_its_files_and_its_context_come_with_it(client, ledger):
    def read(ctx: ToolContext):
        return ctx.context["plan"]

    def reply(request):
        if (last := request.messages[-1]).role == "tool":
            return f"{last.content} {request.messages[-3].attachments[0].data.decode()}"
        return call("read") if last.attachments else call("ask_user", question="Which?")

    async with SwarmTeam(
        [Agent("a", model=ScriptedModel(reply), tools=[read], ask_user=True)], name="t", processes=False
    ):
        await begin(client, "Hello")
        await until(client.questions)
        second = await steer(client, "This", attachments=[Attachment(b"one", "text/plain")], context={"plan": "gold"})
        assert (await second.result()).content == "gold one" and (await second.attachment()).data == b"one"


@pytest.mark.parametrize("victim", ["worker", "coordinator"])
async def test_it_is_taken_once_whoever_is_killed_meanwhile(victim, cli, client, ledger):
    app = "tests.support.desk:team"
    coordinator = cli.start("coordinator", app)
    for name in ("triage", "orders", "orders"):
        cli.start("worker", app, "--agent", name)
    first = await begin(client, "orders redo:a lookup:b", "desk")
    pid = (await ledger.sees("redo", "a"))["pid"]
    cli("submit", "desk", "orders lookup:c", "--session", "s", "--when-busy", "steer", "--detach")
    if victim == "worker":
        os.kill(pid, signal.SIGKILL)
        await until(lambda: len(ledger.find("redo")) == 2)
    else:
        coordinator.kill()
        cli.start("coordinator", app)
    ledger.release("a")
    assert not (await first.result()).warnings and paid(ledger) == ["c"]
    history = [each.content for each in await client.session("desk", "s").history()]
    assert history.count("orders lookup:c") == history.count("redone a") == 1


async def test_bad_input_is_explained(cli, client):
    with pytest.raises(InvalidInput, match='"queue" or "steer"'):
        await client.submit("t", "Hello", when_busy="interrupt")
    assert "Give --session" in cli("submit", "t", "Hello", "--when-busy", "steer", status=2).stderr
