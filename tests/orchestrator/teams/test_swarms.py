"""Swarms, through real HTTP to a model server that refuses what real ones refuse."""

import asyncio
import dataclasses
import os
import sys
import threading

import msgspec
import pydantic
import pytest

from teambus import (
    Agent,
    FunctionAgent,
    InvalidInput,
    Limits,
    OpenAIChat,
    SwarmCenterTeam,
    SwarmTeam,
    TaskFailed,
    ToolContext,
    Transfer,
    tool,
)
from teambus.testing import ScriptedModel, call
from teambus_protocol.schema.ids import agent_id
from tests.support.commands import until
from tests.support.model_server import Calls, Deltas, Slow, in_turn

pytestmark = pytest.mark.usefixtures("bus")


def hub(server, *workers, **options):
    model = OpenAIChat("m", base_url=server.url)
    workers = [Agent(worker, model=model) if isinstance(worker, str) else worker for worker in workers]
    for worker in workers:
        worker.model = model
    return SwarmCenterTeam(Agent("triage", "Route.", model=model), workers, processes=False, **options)


def results_in(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def tools_in(request):
    return [offered["function"]["name"] for offered in request.get("tools", [])]


def moves(result):
    return [(move.from_agent, move.to_agent) for move in result.transfers]


async def failure_of(run):
    with pytest.raises(TaskFailed) as failure:
        await run
    return failure.value.result


async def test_the_new_agent_sees_the_conversation_under_its_own_instructions(serve):
    def lookup(order_id: int) -> str:
        return f"{order_id} shipped"

    server = serve(
        in_turn(Calls(("transfer_to_orders", {})), Calls(("lookup", {"order_id": "7"})), "It shipped.", "Shipped!")
    )
    async with hub(server, Agent("orders", "Track.", tools=[lookup])) as team:
        result = await team.run("Where is 7?", temperature=0.25)
        with pytest.raises(TypeError, match="temperature"):
            await team.run("x", temprature=1)

    assert (result.content, result.agent_name) == ("Shipped!", "triage")
    assert moves(result) == [("triage", "orders"), ("orders", "triage")]
    assert [tools_in(request) for request in server.requests[:2]] == [
        ["transfer_to_orders"],
        ["lookup", "transfer_back_to_triage"],
    ]
    assert [request["messages"][0]["content"][:6] for request in server.requests] == [
        "Route.",
        "Track.",
        "Track.",
        "Route.",
    ]
    assert server.requests[1]["messages"][1:] == [{"role": "user", "content": "Where is 7?"}]
    assert results_in(server.requests[3]) == [
        'orders answered: It shipped.\n\nSources:\n\norders used lookup with {"order_id":"7"} and got: 7 shipped'
    ]
    assert {request["temperature"] for request in server.requests} == {0.25}
    assert set(result.usage_by_agent) == {"triage", "orders"}
    assert result.usage.input_tokens == sum(usage.input_tokens for usage in result.usage_by_agent.values()) > 0


async def test_with_stay_the_workers_answer_is_final_and_it_takes_the_next_task(serve):
    server = serve(in_turn(Calls(("transfer_to_orders", {})), "First.", "Second."))
    async with hub(server, "orders", after_worker="stay") as team:
        results = [await team.run("Hi", session_id="s") for _ in range(2)]
    assert [(result.agent_name, result.content) for result in results] == [("orders", "First."), ("orders", "Second.")]


async def test_of_two_transfers_the_first_valid_one_wins_after_the_replys_tools_have_run(serve):
    def note() -> str:
        return "noted"

    def escalate(to: str) -> Transfer:
        return Transfer(to)

    wild = Calls(
        ("escalate", {"to": "nobody"}), ("escalate", {"to": "B"}), ("transfer_back_to_triage", {}), ("note", {})
    )
    server = serve(in_turn(Calls(("transfer_to_a", {}), ("transfer_to_b", {})), wild, "From b.", "Done."))
    async with hub(server, Agent("a", tools=[note, escalate]), "b") as team:
        result = await team.run("Go", session_id="s")
        history = await team.session("s").history()
    assert moves(result) == [("triage", "a"), ("a", "b"), ("b", "triage")]
    assert [message.content for message in history if message.role == "tool"][:-1] == [
        "Transferred to a.",
        "This transfer was not made: the conversation went to a.",
        "This call ran, and had whatever effect it has. Its result is of no use: "
        "There is no member 'nobody'. The ids are: triage, a, b.",
        "Transferred to b.",
        "This transfer was not made: the conversation went to b.",
        "noted",
    ]


async def test_any_name_gives_a_legal_distinct_tool(serve):
    names = ["Служба поддержки", "客服", "Q&A / FAQ", "Q&A. FAQ", "x" * 200, "x" * 199 + "y", "Data Analyst"]

    def reply(request):
        wanted = request["messages"][1]["content"]
        return (
            "Done."
            if len(request["messages"]) > 2 or "transfer_back_to_triage" in tools_in(request)
            else Calls((f"transfer_to_{agent_id(wanted)}", {}))
        )

    server = serve(reply)
    async with hub(server, *names) as team:
        assert [(await team.run(name)).transfers[0].to_agent for name in names] == names
    assert tools_in(server.requests[0])[-1] == "transfer_to_data_analyst"


async def test_anothers_tool_is_an_error_that_names_ones_own_and_retries_are_bounded(serve):
    server = serve(lambda _: Calls(("refund", {})))
    async with hub(server, "orders") as team:
        result = await failure_of(team.run("Go"))
    assert result.error.code == "model" and "'refund'" in result.error.message and len(server.requests) == 5
    assert results_in(server.requests[1]) == ["Error: You have no tool 'refund'. Your tools are: transfer_to_orders."]


@pytest.mark.parametrize(
    ("limits", "passes"),
    [
        (Limits(transfers=4), True),
        (Limits(transfers=3), False),
        (Limits(model_calls=5), True),
        (Limits(model_calls=4), False),
    ],
)
async def test_a_limit_ends_a_loop_and_keeps_the_partial_work(serve, limits, passes):
    there, back = Calls(("transfer_to_a", {})), Calls(("transfer_back_to_triage", {}), content="Half done.")
    server = serve(in_turn(there, back, there, back, "Done."))
    async with hub(server, "a", limits=limits) as team:
        if passes:
            assert (await team.run("Go")).content == "Done."
            return
        result = await failure_of(team.run("Go", session_id="s"))
        assert (result.error.code, result.content, len(server.requests)) == ("limit", "Half done.", 4)
        assert len(result.transfers) == min(limits.transfers, 4)
        assert (await team.run("And now?", session_id="s")).content == "Done."


async def test_strict_routing_asks_again_with_an_enum(serve):
    server = serve(in_turn("I will transfer you to billing.", '{"member_id": "billing"}', "Paid.", "It is paid."))
    async with hub(server, "orders", "billing", strict_routing=True) as team:
        events = [event async for event in team.stream("Is it paid?", session_id="s")]
        assert "I will transfer" not in str(await team.session("s").history())
    schema = server.requests[1]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["member_id"]["enum"] == ["orders", "billing"]
    assert moves(events[-1].result) == [("triage", "billing"), ("billing", "triage")]
    assert "".join(event.text for event in events if event.final) == "It is paid."


async def test_an_empty_reply_is_tried_once_more_and_is_never_a_success(serve):
    server = serve(in_turn("", "Here.", " ", ""))
    async with hub(server, "a") as team:
        assert (await team.run("One", session_id="s")).content == "Here."
        assert (await failure_of(team.run("Two", session_id="s"))).error.code == "model"
    assert len(server.requests) == 4


async def test_broken_arguments_are_quoted_to_the_model_and_never_replayed(serve):
    cut_off = Deltas(
        [{"tool_calls": [{"index": 0, "id": "1", "function": {"name": "add", "arguments": '{"a": 1'}}]}], "length"
    )
    server = serve(in_turn(Calls(("transfer_to_a", {})), cut_off, Calls(("add", {"a": "one", "c": 1})), "Sorry."))

    def add(a: int, b: int) -> int:
        raise AssertionError

    async with hub(server, Agent("a", tools=[add]), after_worker="stay") as team:
        await team.run("Add")
    broken, wrong = results_in(server.requests[-1])
    assert '{"a": 1' in broken and all(part in wrong for part in ("'b' is missing", "'a': Expected `int`", "no 'c'"))


async def test_text_streams_and_a_failed_attempts_text_is_retracted(serve):
    server = serve(in_turn(Deltas([{"content": "Half an ans"}], finish=None), Slow(["A whole ", "answer."])))
    async with hub(server, "a") as team:
        events = [event async for event in team.stream("Go") if event.type.startswith("text")]
    assert [event.text for event in events] == ["Half an ans", None, "A whole ", "answer."]


async def test_cancel_closes_the_model_stream_and_the_session_stays_usable(serve):
    server = serve(in_turn(Slow(iter(lambda: "more ", None)), "Fresh."))
    async with hub(server, "a") as team:
        endless = team.stream("Go", session_id="s")
        while (await anext(endless)).type != "text":
            pass
        await team.session("s").cancel_output()
        await until(lambda: server.disconnects == 1)
        await endless.aclose()
        assert (await team.run("Again", session_id="s")).content == "Fresh."


async def test_in_a_plain_swarm_tools_transfer_and_the_last_speaker_stays_active():
    second = Agent("second", model=ScriptedModel(["Second here.", "Still me."]))

    def hand_over():
        return second

    first = Agent("first", tools=[hand_over], model=ScriptedModel([call("hand_over")]))
    async with SwarmTeam([first, second, FunctionAgent("third", str.upper)]) as team:
        assert [(await team.run("Hi", session_id="s")).content for _ in range(2)] == ["Second here.", "Still me."]
        assert moves(await team.run("Hi")) == [("first", "second")]


async def test_calls_of_one_reply_run_at_once_and_their_context_changes_merge_in_call_order():
    both, finished = threading.Barrier(2, timeout=30), threading.Event()

    def put(value: str, ctx: ToolContext) -> str:
        both.wait()
        if value == "first":
            finished.wait(30)
        ctx.context.update({"shared": value, value: ctx.context["given"]})
        ctx.context.pop("gone")
        threading.Timer(0.05, finished.set).start()
        return value

    model = ScriptedModel([[call("put", value="first"), call("put", value="second")], "Done."])
    async with SwarmTeam([Agent("a", tools=[put], model=model)], processes=False) as team:
        await team.run("Go", session_id="s", context={"given": 1, "gone": 2})
        assert await team.session("s").get_context() == {"given": 1, "shared": "second", "first": 1, "second": 1}
        assert [m.content for m in await team.session("s").history() if m.role == "tool"] == ["first", "second"]


async def test_a_tool_that_misbehaves_gives_the_model_a_useful_result_and_harms_no_other_session():
    @tool(timeout=1)
    def misbehave(how: str, ctx: ToolContext):
        loop = []
        loop.append(loop)
        if how == "context":
            ctx.context["bad"] = {1, 2}
        return {
            "raises": lambda: 1 / 0,
            "exits": lambda: sys.exit(3),
            "hangs": threading.Event().wait,
            "huge": lambda: "x" * 10_000_000,
            "too huge": lambda: "x" * (16 * 1024 * 1024 + 1),
            "at the limit": lambda: "x" * 32_000,
            "object": lambda: {"thing": object(), "bytes": 1j},
            "cycle": lambda: loop,
            "surrogate": lambda: "a\ud800b",
            "context": lambda: "fine",
        }[how]()

    def reply(request):
        last = request.messages[-1]
        return call("misbehave", how=last.content) if last.role == "user" else last.content

    expected = {
        "raises": "ZeroDivisionError",
        "exits": "SystemExit",
        "hangs": "timed out after 1 s",
        "huge": "first 32,000 of 10,000,000 characters",
        "too huge": "the limit is 16 MiB",
        "at the limit": "x" * 32_000,
        "object": "<object object at",
        "cycle": "[[...]]",
        "surrogate": "a\ufffdb",
        "context": "fine",
    }
    async with SwarmTeam([Agent("a", tools=[misbehave], model=ScriptedModel(reply))]) as team:
        results = dict(zip(expected, await asyncio.gather(*map(team.run, expected)), strict=True))
    for how, part in expected.items():
        assert part in results[how].content and len(results[how].content) < 32_100, how
    assert "Cut" not in results["at the limit"].content
    [warning] = results["context"].warnings
    assert warning.code == "not_stored" and "holds a set" in warning.message


async def test_with_processes_off_an_async_tool_shares_the_callers_objects_and_loop():
    arrived, gate = asyncio.Queue(), asyncio.get_running_loop().create_future()

    async def meet() -> str:
        arrived.put_nowait("here")
        return await gate

    async with SwarmTeam(
        [Agent("a", tools=[meet], model=ScriptedModel([call("meet"), "Met."]))], processes=False
    ) as team:
        running = asyncio.create_task(team.run("Go"))
        gate.set_result(await arrived.get())
        assert (await running).content == "Met."


async def test_a_function_agent_answers_transfers_or_fails():
    def front(message, ctx):
        ctx.context["seen"] = message
        return {"data": {"n": 1}, "pass": Transfer("back"), "nothing": None}[message]

    async with SwarmTeam([FunctionAgent("front", front), FunctionAgent("back", str.upper)], processes=False) as team:
        assert (await team.run("data", session_id="s")).content == '{"n":1}'
        assert await team.session("s").get_context() == {"seen": "data"}
        assert (await team.run("pass")).content == "PASS"
        for message, cause in (("nothing", "no answer"), ("other", "KeyError")):
            error = (await failure_of(team.run(message))).error
            assert error.code == "agent" and cause in error.message


async def test_a_function_agent_that_a_crash_interrupts_fails_unless_idempotent(tmp_path):
    def once(message):
        if not (tmp_path / message).exists():
            (tmp_path / message).touch()
            os._exit(1)
        return "survived"

    plain, safe = FunctionAgent("plain", once), FunctionAgent("safe", once, idempotent=True)
    failed, done = await asyncio.gather(failure_of(plain.run("a")), safe.run("b"))
    await plain.close(), await safe.close()
    assert (failed.error.code, done.content) == ("interrupted", "survived")


@dataclasses.dataclass
class AsDataclass:
    total: int


class AsStruct(msgspec.Struct):
    total: int


class AsPydantic(pydantic.BaseModel):
    total: int


@pytest.mark.parametrize("output_type", [AsDataclass, AsStruct, AsPydantic])
@pytest.mark.parametrize("on_team", [False, True])
async def test_a_typed_answer_is_validated_with_a_bounded_retry(serve, output_type, on_team):
    server = serve(in_turn("About three.", '{"total": "many"}', '```json\n{"total": 3}\n```', "No idea."))
    agent = Agent("a", model=OpenAIChat("m", base_url=server.url), output_type=None if on_team else output_type)
    async with SwarmTeam([agent], output_type=output_type if on_team else None, processes=False) as team:
        assert (await team.run("Count", session_id="s")).output == output_type(total=3)
        assert len(await team.session("s").history()) == 2
        assert (await failure_of(team.run("Count"))).error.code == "model"
    assert len(server.requests) == 6 and '"total"' in server.requests[0]["messages"][0]["content"]
    assert "total" in server.requests[2]["messages"][-1]["content"]


async def test_limits_on_input_hold_just_under_and_just_over():
    def nested(depth):
        return {"k": nested(depth - 1)} if depth else 1

    most = 16 * 1024 * 1024
    async with SwarmTeam(
        [FunctionAgent("a", lambda message, ctx: f"{len(message)} {len(ctx.context)}")], processes=False
    ) as team:
        assert (await team.run("x" * most)).content == f"{most} 0"
        assert (await team.run("x", context={"k": "x" * (most - 8)})).content == "1 1"
        result = await team.run("x", session_id="é" * 256, task_id="> *.\n" * 51 + "x", context=nested(100))
        assert (result.session_id, len(result.task_id)) == ("é" * 256, 256)
        assert await team.session(result.session_id).get_context() == nested(100)
        for message, options in (
            ("x" * (most + 1), {}),
            ("x", {"context": {"k": "x" * (most - 7)}}),
            ("x", {"context": nested(101)}),
            ("x", {"context": {"k": float("nan")}}),
            ("x", {"session_id": "s" * 257}),
            ("x", {"task_id": "t" * 257}),
            ("x", {"task_id": ""}),
            (" \n", {}),
            ("\ud800", {}),
        ):
            with pytest.raises(InvalidInput):
                await team.run(message, **options)


async def test_a_long_session_sends_a_bounded_history_and_keeps_the_whole():
    model = ScriptedModel(lambda request: f"{len(request.messages)} from {request.messages[0].content}")
    async with SwarmTeam([Agent("a", model=model)], limits=Limits(history=7), name="long", processes=False) as team:
        for number in range(30):
            await team.run(str(number), session_id="s")
    async with SwarmTeam([Agent("a", model=model)], limits=Limits(history=7), name="long", processes=False) as team:
        assert (await team.run("30", session_id="s")).content == "7 from 27"
        assert len(await team.session("s").history()) == 62
