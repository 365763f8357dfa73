"""A conversation is stored once, and turns name it."""

import os

import nats
import pytest

from teambus import Agent, Client, FunctionAgent, Limits, Policy, SwarmTeam, TaskFailed, Team
from teambus.testing import ScriptedModel, call
from teambus_protocol.storage import history
from tests.support.commands import until
from tests.support.nats_server import NatsServer
from tests.support.streams import copies_of


def report() -> str:
    return "the whole report"


def reading(request):
    return call("report") if request.number == 0 else f"{len(request.messages)} messages"


async def test_no_turn_or_snapshot_holds_a_copy_of_an_earlier_message(bus, client):
    turns = []

    async def note(message):
        turns.append(message.data)

    async with await nats.connect(bus) as spy:
        await spy.subscribe(f"teambus.{os.environ['TEAMBUS_NAMESPACE']}.turn.>", cb=note)
        await spy.request("$JS.API.INFO", b"", 30)
        async with SwarmTeam([Agent("reader", model=ScriptedModel(reading), tools=[report])], name="t") as team:
            answers = [(await team.run("go", session_id="s")).content for _ in range(30)]
        await until(lambda: len(turns) >= 30)
    assert answers == [f"{3 + 2 * earlier} messages" for earlier in range(30)]
    assert not any(b"whole report" in turn or b'"go"' in turn for turn in turns)
    assert (await copies_of('"snapshot"', client))["sessions"] == 2
    assert await copies_of("the whole report", client) == {"sessions": 1, "journals": 1}


async def test_a_request_too_long_for_a_message_is_a_part_that_is_stored_once_and_read_whole(tmp_path, monkeypatch):
    request, policy = "é" * 20_000 + " the end", Policy(validate_input=lambda text: text.endswith("the end"))
    with NatsServer(tmp_path, "max_payload: 16384") as server:
        monkeypatch.setenv("NATS_URL", server.url)
        team = SwarmTeam([FunctionAgent("count", lambda text: len(text))], name="t", policy=policy, processes=False)
        async with team, Client() as client:
            events = [event async for event in team.stream(request, session_id="s")]
            assert (events[0].content, events[-1].result.content) == (request, str(len(request)))
            assert (await team.session("s").history())[0].content == request
            assert (await copies_of("the end", client)) == {"sessions": 1}
            with pytest.raises(TaskFailed, match="policy"):
                await team.run(request + ", or not")


@pytest.mark.parametrize("cache_bytes", [0, history.CACHE_BYTES])
async def test_history_is_the_same_however_little_of_it_a_worker_can_keep(bus, monkeypatch, cache_bytes):
    monkeypatch.setattr(history, "CACHE_BYTES", cache_bytes)
    model = ScriptedModel(lambda request: " ".join(m.content for m in request.messages if m.role == "user"))
    async with SwarmTeam([Agent("a", model=model)], limits=Limits(history=4), processes=False) as team:
        assert [(await team.run(word, session_id="s")).content for word in "abcd"] == ["a", "a b", "a b c", "b c d"]


async def test_a_plan_is_shown_the_task_that_ended_in_the_entry_that_starts_its_own(bus, client):
    prompts = []
    reasoner = Agent(
        "reasoner", model=ScriptedModel(lambda request: prompts.append(request.messages[0].content) or "DONE")
    )
    leader = ScriptedModel(lambda request: f"answer {request.number}")
    team = Team([FunctionAgent("m", str.upper)], name="t", model=leader, reasoning_agent=reasoner, processes=False)
    async with team:
        handles = [await client.submit("t", word, session_id="s") for word in ("first", "second", "third")]
        await handles[-1].result()
    assert "user: first\nassistant: answer 0\nuser: second\nassistant: answer 1\n" in prompts[-1]
