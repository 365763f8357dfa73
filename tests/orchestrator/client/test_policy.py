import asyncio
import threading

import msgspec
import pytest

from teambus import Agent, FunctionAgent, InvalidInput, Policy, TaskFailed, Team
from teambus.coordinator import team_code
from teambus.testing import ScriptedModel, call
from teambus_protocol.schema.commands import Begin, Past
from teambus_protocol.schema.messages import AssistantMessage, ToolCall, ToolMessage, UserMessage
from tests.support.commands import until
from tests.support.desk import desk

pytestmark = pytest.mark.usefixtures("bus")


async def refusal(run):
    with pytest.raises(TaskFailed) as failure:
        await run
    assert failure.value.result.error.code == "policy"
    return failure.value.result.content


async def test_a_refused_message_reaches_no_model_and_auto_ban_holds_across_a_restart(ledger):
    policy = Policy(validate_input=lambda text: "bad" not in text, ban_message="No.", auto_ban=True)
    async with desk(policy=policy) as team:
        assert await refusal(team.run("bad words", session_id="s")) == "No."
        assert (await team.run("hello", session_id="other")).status == "done"
    async with desk(policy=policy) as team:
        assert await refusal(team.run("hello", session_id="s")) == "No."
        await team.session("s").unban()
        await team.run("hello", session_id="s")
        assert [message.content for message in await team.session("s").history()] == ["hello", "triage heard hello"]
    assert {row["tag"] for row in ledger.find("model")} == {"hello"}


async def test_under_an_output_policy_no_unchecked_text_reaches_a_client():
    leader = ScriptedModel(
        [["SECRET aside", call("run_member_agents", task_description="SECRET task")], "Fine.", "SECRET answer"]
    )
    members = [FunctionAgent("leaky", lambda _: "SECRET work"), Agent("plain", model=ScriptedModel(["All well."]))]
    policy = Policy(validate_output=lambda text: "SECRET" not in text, ban_message="Withheld.")
    async with Team(members, mode="collaborate", model=leader, policy=policy, processes=False) as team:
        session = team.session("s")
        events = [event async for event in team.stream("go", session_id="s")]
        assert events[-1].result.content == "Fine."
        assert [response.content for response in events[-1].result.member_responses] == ["Withheld.", "All well."]
        assert await refusal(team.run("again", session_id="s")) == "Withheld."
        await session.emit("SECRET note")
        await session.emit("A note")

        stored = [event async for event in session.events(follow=False)]
        assert [event.content for event in stored if event.type == "emit"] == ["Withheld.", "A note"]
        visible = [events, stored, await session.history(), await (await session.fork()).history()]
        assert b"SECRET" not in msgspec.json.encode(visible)


async def test_a_validator_that_raises_or_hangs_refuses_and_stalls_nobody(ledger, monkeypatch):
    monkeypatch.setattr(team_code, "POLICY_SECONDS", 1)
    never = threading.Event()

    def validate(text):
        return never.wait() if text == "hang" else 1 / len(text.replace("raise", ""))

    async with desk(policy=Policy(validate_input=validate), processes=False) as team:
        await asyncio.gather(refusal(team.run("hang", session_id="s")), refusal(team.run("raise")))
        assert (await team.run("hello", session_id="s")).status == "done"
    never.set()


async def test_on_agent_changed_runs_here_and_cannot_stall_a_session(ledger):
    seen = []

    async def changed(event):
        seen.append((event.from_agent, event.to_agent))
        if len(seen) == 1:
            raise RuntimeError("broken callback")
        if len(seen) == 3:
            await asyncio.Event().wait()

    async with desk(on_agent_changed=changed) as team:
        await team.run("orders lookup:a", session_id="s")
        await team.session("s").set_agent_name("billing")
        await until(lambda: len(seen) == 3)
        assert (await team.run("who", session_id="s")).content == "billing: who"
    assert seen == [("triage", "orders"), ("orders", "triage"), ("triage", "billing")]


async def test_a_history_that_a_caller_supplies_is_checked_too(ledger, client):
    async with desk(policy=Policy(validate_input=lambda text: "bad" not in text), processes=False):
        with pytest.raises(InvalidInput, match="earlier messages"):
            await client._link.command("desk", "s", Begin(Past(history=(UserMessage("bad words"),))))
        await client._link.command("desk", "s", Begin(Past(history=(UserMessage("good words"),))))
        assert await client.session("desk", "s").history() == [UserMessage("good words")]


async def test_what_a_caller_says_that_the_assistant_said_is_checked_too(ledger, client):
    policy = Policy(validate_input=lambda text: "bad" not in text, rewrite_input=lambda text: text.replace("4111", "#"))
    past = [
        UserMessage("hello"),
        AssistantMessage("card 4111", (ToolCall("one", "pay", {"card": "4111"}), ToolCall("two", "pay", {"n": 1}))),
        ToolMessage("one", "pay", "bad words"),
        ToolMessage("two", "pay", "paid"),
    ]
    async with desk(policy=policy, processes=False):
        await (session := client.session("desk", "s", create=True)).begin(past)
        _, reply, first, second = await session.history()
    assert (reply.content, [each.arguments for each in reply.calls]) == ("card #", [{}, {"n": 1}])
    assert (first.content, second.content) == ("[This text was left out by the team's policy.]", "paid")
