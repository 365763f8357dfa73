"""What teams do about the habits of real models: loops, forced calls and poor routing. And models of users' own."""

import asyncio
import itertools
import sys

import pytest

from teambus import (
    Agent,
    Completion,
    FunctionAgent,
    InvalidInput,
    Limits,
    Model,
    OpenAIChat,
    RemoteAgent,
    SemanticRouter,
    SwarmCenterTeam,
    SwarmTeam,
    TaskFailed,
    Team,
    Usage,
)
from teambus.testing import ScriptedModel, call
from teambus_worker.agent import repeats
from tests.support.model_server import Calls, in_turn

pytestmark = pytest.mark.usefixtures("bus")


def looping(name, **arguments):
    return lambda body: Calls((name, arguments)) if "tools" in body else "At last."


def alone(server, *tools, limits=None, **params):
    agent = Agent("a", model=OpenAIChat("m", base_url=server.url, **params), tools=tools)
    return SwarmTeam([agent], limits=limits, processes=False)


async def check() -> str:
    return "Not yet."


@pytest.mark.parametrize(("limits", "calls"), [(Limits(), 6), (Limits(repeats=2), 3)])
async def test_a_model_that_repeats_itself_must_answer_without_tools(serve, limits, calls):
    server = serve(looping("check"))
    async with alone(server, check, limits=limits) as team:
        assert [(await team.run("Go", session_id="s")).content for _ in range(2)] == ["At last."] * 2
    assert len(server.requests) == 2 * calls
    assert "You used check and got: Not yet." in server.requests[-1]["messages"][-1]["content"]


async def test_calls_that_it_makes_all_the_same_are_not_run(serve):
    server = serve(lambda _: Calls(("check", {})))
    async with alone(server, check) as team:
        with pytest.raises(TaskFailed, match="keeps calling 'check'"):
            await team.run("Go", session_id="s")
        assert [message.role for message in await team.session("s").history()].count("tool") == 5


async def test_changing_results_polling_and_no_limit_are_no_loop(serve, monkeypatch):
    numbers = itertools.count()
    monkeypatch.setattr(repeats, "POLLING_SECONDS", 0.05)

    async def count() -> int:
        return next(numbers)

    async def poll() -> str:
        await asyncio.sleep(0.06)
        return "Not yet."

    for function, limit in (count, 2), (poll, 2), (check, None):
        async with alone(
            serve(looping(function.__name__)), function, limits=Limits(repeats=limit, model_calls=7)
        ) as team:
            with pytest.raises(TaskFailed, match="7 model calls"):
                await team.run("Go")


async def test_a_script_may_repeat_itself():
    agent = Agent("a", tools=[check], model=ScriptedModel([*[call("check")] * 7, "Seven."]))
    async with SwarmTeam([agent], processes=False) as team:
        assert (await team.run("Go")).content == "Seven."


async def test_transfers_and_delegations_that_bring_the_same_answer_are_a_loop(serve):
    worker = FunctionAgent("w", lambda _: "Same.")
    triage = OpenAIChat("m", base_url=serve(looping("transfer_to_w")).url)
    leader = OpenAIChat(
        "m", base_url=serve(looping("transfer_task_to_member", member_id="w", task_description="Go")).url
    )
    for team in (
        SwarmCenterTeam(Agent("triage", model=triage), [worker], processes=False),
        Team([worker], model=leader, processes=False),
    ):
        async with team:
            assert (await team.run("Go")).content == "At last."


@pytest.mark.parametrize("repeats", [0, True, "5"])
def test_repeats_is_a_count(repeats):
    with pytest.raises(InvalidInput, match=r"Limits\.repeats"):
        Limits(repeats=repeats)


def obedient(body):
    if body.get("tool_choice", "auto") == "auto":
        return "Done."
    return Calls((body["tools"][0]["function"]["name"], {}))


@pytest.mark.parametrize("on_model", [False, True])
async def test_a_forced_call_applies_to_each_agents_first_model_call_of_a_task(serve, on_model):
    server, forced = serve(obedient), {"tool_choice": "required"}
    model = OpenAIChat("m", base_url=server.url, **forced if on_model else {})
    async with SwarmCenterTeam(
        Agent("triage", model=model), [Agent("w", model=model, tools=[check])], processes=False
    ) as team:
        for _ in range(2):
            await team.run("Go", session_id="s", **{} if on_model else forced)
    assert [body.get("tool_choice") for body in server.requests] == ["required", "required", None, None] * 2


async def test_a_named_call_is_forced_only_on_an_agent_that_has_the_tool(serve):
    server, named = serve(obedient), {"type": "function", "function": {"name": "check"}}
    async with alone(server, check, tool_choice=named) as has, alone(server, len, tool_choice=named) as lacks:
        await has.run("Go")
        await lacks.run("Go")
    assert [body.get("tool_choice") for body in server.requests] == [named, None, None]


async def test_with_relay_the_workers_answer_is_final_and_the_next_task_starts_at_triage(serve):
    server = serve(in_turn(Calls(("transfer_to_a", {})), " First,\nexactly. ", Calls(("transfer_to_b", {})), "Second."))
    triage, *workers = [Agent(name, model=OpenAIChat("m", base_url=server.url)) for name in ("triage", "a", "b")]
    async with SwarmCenterTeam(triage, workers, after_worker="relay", processes=False) as team:
        events = [event async for event in team.stream("One", session_id="s")]
        assert await team.session("s").get_agent_name() == "triage"
        second = await team.run("Two", session_id="s")
    assert (events[-1].result.agent_name, events[-1].result.content) == ("a", " First,\nexactly. ")
    assert "".join(event.text for event in events if event.final) == " First,\nexactly. "
    assert (second.agent_name, second.content, len(server.requests)) == ("b", "Second.", 4)


async def test_a_nested_relay_team_gives_its_leader_the_workers_answer():
    triage = Agent("triage", model=ScriptedModel([call("transfer_to_w")]))
    inner = SwarmCenterTeam(triage, [FunctionAgent("w", str.upper)], name="inner", after_worker="relay")
    leader = ScriptedModel([call("forward_task_to_member", member_id="inner")])
    async with Team([inner], mode="route", model=leader, processes=False) as team:
        assert (await team.run("go")).content == "GO"


def desk(name, *examples):
    return FunctionAgent(name, lambda _: name, examples=examples)


async def test_the_router_goes_by_the_examples_of_agents_teams_and_remote_members():
    remote = desk("c", "What is the weather like?", "Will it snow tonight?")
    serving = SwarmTeam([desk("inner", "Book me a table for two", "Find a restaurant")], name="b")
    own = SwarmTeam([desk("other")], name="d", examples=["Play some jazz", "Next song, please"])
    worker = asyncio.create_task(remote.serve())
    try:
        async with asyncio.timeout(60):
            while not await _is_up(RemoteAgent("c")):
                await asyncio.sleep(0.05)
        assert (await RemoteAgent("c").fetch_info()).examples == list(remote.examples)
        members = [desk("a", "My card was stolen", "Freeze my account"), serving, RemoteAgent("c"), own]
        async with Team(members, mode="route", model=SemanticRouter(), processes=False) as team:
            asked = "I lost my credit card", "Reserve dinner at 8", "Is it going to rain?", "Put on some music"
            assert [(await team.run(text)).content for text in asked] == ["a", "inner", "c", "other"]
            assert "could not tell" in (await team.run("Prove that there are infinitely many primes")).content
    finally:
        worker.cancel()
        await asyncio.wait([worker])


async def _is_up(agent):
    try:
        return await agent.fetch_info()
    except Exception:
        return None


async def test_a_language_model_is_shown_a_few_examples_and_what_each_workers_tools_do(serve):
    def refund(order: int) -> str:
        """Pay an order back."""

    server = serve(lambda _: "Hi")
    model = OpenAIChat("m", base_url=server.url)
    worker = Agent(
        "w", role="Handles money", model=model, tools=[refund], examples=[f"Request\n{n}" for n in range(15)]
    )
    async with SwarmCenterTeam(Agent("triage", model=model), [worker], processes=False) as team:
        await team.run("Go")
    [body] = server.requests
    assert body["messages"][0]["content"].endswith('"Request 1" -> transfer_to_w\n"Request 2" -> transfer_to_w')
    assert body["tools"][0]["function"]["description"] == "Transfer to w. Handles money. Pay an order back."


@pytest.mark.parametrize("examples", ["Where is it?", [1], [""], {"a": "b"}, 3])
def test_examples_are_a_list_of_texts(examples):
    with pytest.raises(InvalidInput, match="examples of 'a'"):
        Agent("a", examples=examples)


class Mine(Model):
    async def complete(self, request, text):
        last = request.messages[-1]
        if last.role == "user":
            return Completion(calls=[("check", "{}"), ("check", {})], extra={"signature": "SIG"})
        return Completion(f"{last.content} {request.messages[1].extra['signature']}", usage=Usage(3, 4))


class Broken(Model):
    async def complete(self, request, text):
        text.write("Half")
        raise ConnectionError("no route")


class Forgetful(Model):
    async def complete(self, request, text):
        return "Hi"


async def test_a_users_model_needs_only_complete_and_falls_back_like_any_other():
    async with SwarmTeam([Agent("a", model=[Broken(), Mine()], tools=[check])]) as team:
        events = [event async for event in team.stream("Go")]
    assert (events[-1].result.content, events[-1].result.usage) == ("Not yet. SIG", Usage(3, 4))
    assert [event.text for event in events if event.type.startswith("text")][-2:] == [None, "Not yet. SIG"]
    assert {event.model for event in events if event.type == "model_call"} == {"Mine"}


@pytest.mark.parametrize(("model", "said"), [(Broken, "ConnectionError: no route"), (Forgetful, r"Return Completion")])
async def test_a_users_model_that_fails_says_how(model, said):
    async with SwarmTeam([Agent("a", model=model())], processes=False) as team:
        with pytest.raises(TaskFailed, match=rf"\(model\).*{said}"):
            await team.run("Go")


async def test_a_worker_that_uses_no_provider_imports_none(serve):
    def loaded() -> list[str]:
        return sorted({"pydantic_ai", "anthropic", "openai", "boto3", "json"} & set(sys.modules))

    server = serve(lambda body: body["messages"][-1]["content"] if len(body["messages"]) > 2 else Calls(("loaded", {})))
    async with SwarmTeam([Agent("a", model=OpenAIChat("m", base_url=server.url), tools=[loaded])]) as team:
        assert (await team.run("Go")).content == '["json"]'
