"""What a task costs, and the limits on that."""

import anyio
import pytest

from teambus import (
    Agent,
    FunctionAgent,
    InvalidInput,
    Limits,
    OpenAIChat,
    Price,
    SwarmTeam,
    TaskCancelled,
    TaskFailed,
    Team,
    Usage,
    Workflow,
)
from teambus.testing import ScriptedModel, call
from tests.support.commands import until
from tests.support.model_server import Calls, Deltas, Raw, chunk, deltas_of, failure, in_turn

pytestmark = pytest.mark.usefixtures("bus")
A_CENT = Price(0, 10_000)


def spending(reply, read=0, written=1, **more):
    return Deltas(*deltas_of(reply), usage={"prompt_tokens": read, "completion_tokens": written, **more})


def work(step: int) -> str:
    return f"step {step} is done"


def endless(body):
    return spending(Calls(("work", {"step": len(body["messages"])})))


def worker(name, server, id="m", price=A_CENT, **options):
    return Agent(name, model=OpenAIChat(id, base_url=server.url, price=price, **options), tools=[work])


async def failure_of(team, **options):
    with pytest.raises(TaskFailed) as failed:
        await team.run("Go", **options)
    return failed.value.result


@pytest.mark.parametrize(
    ("id", "price", "cost"),
    [
        ("m", Price(2, 10, cached=0.5), 0.0024),
        ("m", Price(2, 10), 0.003),
        ("m", Price(0, 0), 0),
        ("gpt-4o-mini", None, 0.00018),  # $0.15, $0.60 and $0.075, as OpenAI lists them.
        ("qwen3:8b", None, None),
        ("gpt-oss-20b", None, None),
    ],
)
async def test_a_calls_cost_follows_from_its_price(serve, id, price, cost):
    server = serve(lambda _: spending("ok", 1000, 100, prompt_tokens_details={"cached_tokens": 400}))
    async with SwarmTeam([worker("a", server, id, price)], processes=False) as team:
        result = await team.run("Go")
    assert result.usage == result.usage_by_agent["a"] == Usage(1000, 100, 400, cost)
    assert result.to_dict()["usage"]["cost"] == cost


def test_a_sum_has_no_cost_if_any_of_its_tokens_had_none():
    assert (Usage(1, 1, cost=0.1) + Usage() + Usage(1, 1, cost=0.2)).cost == 0.3
    assert (Usage(1, 1, cost=0.1) + Usage(1, 1)).cost is None and (Usage() + Usage()).cost is None


async def test_a_fallback_is_priced_by_the_model_that_answered(serve):
    first = OpenAIChat("m", base_url=serve(lambda _: failure(401)).url, price=Price(9, 9))
    second = OpenAIChat("n", base_url=serve(lambda _: spending("ok")).url, price=A_CENT)
    async with SwarmTeam([Agent("a", model=[first, second])], processes=False) as team:
        assert (await team.run("Go")).usage.cost == 0.01


@pytest.mark.parametrize("limits", [Limits(cost=0.03), Limits(tokens=3)])
async def test_a_task_stops_at_its_limit_and_reports_what_it_spent(serve, limits):
    server = serve(endless)
    async with SwarmTeam([worker("a", server)], limits=limits, processes=False) as team:
        result = await failure_of(team)
    assert (result.error.code, result.usage.cost, len(server.requests), result.warnings) == ("limit", 0.03, 3, [])


async def test_an_answer_counts_at_the_limit_and_not_past_it(serve):
    server = serve(in_turn(spending("ok", written=3), spending("dear", written=4)))
    async with SwarmTeam([worker("a", server)], limits=Limits(cost=0.03), processes=False) as team:
        assert (await team.run("Go")).content == "ok"
        assert "has cost $0.04, and its limit is $0.03" in (await failure_of(team)).error.message


async def test_twenty_members_overshoot_by_no_more_than_the_calls_in_flight(serve):
    async def reply(body):
        await anyio.sleep(0.3)
        return endless(body)

    server = serve(reply)
    members = [worker(f"m{n}", server) for n in range(20)]
    inner = Team(members=members, mode="collaborate", model=script(call("run_member_agents", task_description="Go")))
    lead = script(call("transfer_task_to_member", member_id=inner._label, task_description="Go"))
    limits = Limits(cost=0.3, model_calls=1000)
    async with Team(members=[inner], mode="coordinate", model=lead, limits=limits, processes=False) as team:
        result = await failure_of(team)
    assert result.error.code == "limit" and 30 <= round(result.usage.cost * 100) <= len(server.requests) < 30 + 20


async def test_calls_that_queue_for_a_slot_are_not_sent_once_the_limit_is_spent(serve):
    """A slot is free a moment before its call's cost is noted, so each of the two may let one more through."""

    async def reply(_):
        await anyio.sleep(0.2)
        return spending("ok")

    async def flow(message, ctx):
        await anyio.gather(*(ctx.call(str(number), "a", message) for number in range(20)))

    server = serve(reply)
    async with Workflow(flow, [worker("a", server, max_concurrency=2)], limits=Limits(cost=0.04)) as team:
        assert (await failure_of(team)).error.code == "limit"
    assert len(server.requests) < 4 + 2 * 2


def script(*replies):
    return ScriptedModel([*replies, "done"], price=Price(0, 0))


async def test_a_nested_teams_limit_fails_that_team_alone(serve):
    server, delegate = serve(endless), call("transfer_task_to_member", member_id="inner", task_description="Go")
    inner = SwarmTeam([worker("a", server)], name="inner", limits=Limits(cost=0.02))
    async with Team(
        members=[inner], mode="coordinate", model=ScriptedModel([delegate, "gave up"]), processes=False
    ) as team:
        result = await team.run("Go")
    assert (result.content, len(server.requests)) == ("gave up", 2)
    assert "The team inner has cost $0.02" in result.member_responses[0].error.message


async def test_a_cancelled_task_reports_what_it_spent(serve, client):
    async def reply(body):
        return endless(body) if len(body["messages"]) < 5 else await anyio.sleep_forever()

    server = serve(reply)
    async with SwarmTeam([worker("a", server)], name="t", processes=False):
        task = await client.submit("t", "Go")
        await until(lambda: len(server.requests) == 3)
        await task.cancel()
        with pytest.raises(TaskCancelled) as cancelled:
            await task.result()
    assert cancelled.value.result.usage.cost == 0.02


async def test_usage_that_code_adds_counts_and_an_unknown_cost_fails_closed():
    def wrapped(message, ctx):
        ctx.add_usage(Usage(10, 5, cost=None if message == "unpriced" else 0.25))
        return "ok"

    async def flow(message, ctx):
        for number in range(3):
            await ctx.call(str(number), "wrapped", message)

    async with Workflow(flow, [FunctionAgent("wrapped", wrapped)], limits=Limits(cost=0.3), processes=False) as team:
        assert (await failure_of(team)).usage == Usage(20, 10, 0, 0.5)
        with pytest.raises(TaskFailed, match="tokens whose price is unknown"):
            await team.run("unpriced")


async def test_a_limit_is_not_passed_off_as_kept_by_a_server_that_counts_nothing(serve):
    server = serve(lambda _: Raw(chunk({"content": "ok"}, "stop") + "data: [DONE]\n\n"))
    async with SwarmTeam([worker("a", server)], limits=Limits(tokens=100), processes=False) as team:
        assert "did not say how many tokens" in (await failure_of(team)).error.message


async def test_a_cost_limit_on_a_model_with_no_price_is_an_error_at_start_up(serve, cli):
    server = serve(endless)
    priced = OpenAIChat("m", base_url=server.url, price=A_CENT)
    inner = SwarmTeam([Agent("a", model=[priced, OpenAIChat("qwen3:8b", base_url=server.url)])], name="inner")
    with pytest.raises(InvalidInput, match=r"price of 'qwen3:8b' is unknown.*price=Price"):
        await Team(members=[inner], model=priced, limits=Limits(cost=1)).async_setup()
    cli.start("worker", "tests.support.desk:expert")
    code = "from teambus import *\nteam = SwarmTeam([RemoteAgent('expert-service')], limits=Limits(cost=1))"
    assert "price of 'scripted' is unknown" in cli("coordinator", cli.write("app.py", code), status=2).stderr


@pytest.mark.parametrize(
    "make",
    [
        lambda: Price(-1, 1),
        lambda: Price("1", 1),
        lambda: Price(1, 1, float("nan")),
        lambda: Limits(cost=0),
        lambda: Limits(cost=True),
        lambda: Limits(tokens=1.5),
        lambda: OpenAIChat("m", price=(1, 2)),
    ],
)
def test_a_bad_price_or_limit_is_refused(make):
    with pytest.raises(InvalidInput):
        make()
