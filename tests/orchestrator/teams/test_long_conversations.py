"""What a model is shown of earlier tasks: shortened results, summaries and `recall`."""

import itertools
import json
import re

import pytest

from teambus import (
    Agent,
    Attachment,
    InvalidInput,
    Limits,
    OpenAIChat,
    Policy,
    Price,
    SemanticRouter,
    SwarmTeam,
    TaskFailed,
    Team,
    Workflow,
)
from teambus.testing import ScriptedModel
from teambus_protocol.schema.messages import AssistantMessage, UserMessage
from tests.support.long_chat import (
    FILLER,
    agent,
    alone,
    chat,
    hub,
    is_for_a_summary,
    lookup,
    record_of,
    reply,
    small_talk,
    text_of,
    tools_of,
)
from tests.support.model_server import failure

pytestmark = pytest.mark.usefixtures("bus")


def summaries(server):
    return [body for body in server.requests if is_for_a_summary(body)]


def codes(results):
    return {warning.code for result in results for warning in result.warnings}


async def test_a_short_conversation_is_shown_whole_and_offers_no_recall(serve):
    server = serve(reply)
    async with hub(server, 16_000) as team:
        await chat(team, "lookup:1", "lookup:2", "lookup:3")
    assert all(record_of(number) in text_of(server.requests[-1]) for number in (1, 2, 3))
    assert not any("recall" in tools_of(body) for body in server.requests)


async def test_older_results_are_shortened_before_anything_is_summarised(serve):
    server = serve(reply)
    async with alone(agent(server), 4000) as team:
        results = await chat(team, *(f"lookup:{number}" for number in range(6)))
        shown = text_of(server.requests[-1])
        assert [record_of(number) in shown for number in range(6)] == [False] * 4 + [True] * 2
        assert "Record 0 begins." in shown and "Record 0 ends." in shown
        assert not summaries(server) and not codes(results)

        call_id = re.search(r'recall "(\w+)"', shown)[1]
        assert (await chat(team, f"recall:{call_id}"))[0].content == record_of(0)
        assert record_of(1) in (await chat(team, "recall:middle-1"))[0].content
        assert [message.content for message in await team.session("s").history()].count(record_of(2)) == 1


@pytest.mark.parametrize(("tokens", "history"), [(1500, 400), (16_000, 30)])
async def test_a_long_chat_stays_bounded_and_remembers_its_start(serve, client, tokens, history):
    server = serve(reply)
    async with hub(server, tokens, history=history) as team:
        results = await chat(team, "Hello", "My locker has fact-4417.", *(f"lookup:{n}" for n in range(40)))
        assert not codes(results)
        assert all("fact-4417" in text_of(body) for body in server.requests[4:] if not is_for_a_summary(body))
        sizes = [len(json.dumps(body)) for body in server.requests]
        assert max(sizes[len(sizes) // 2 :]) <= 1.1 * max(sizes[: len(sizes) // 2])
        await chat(team, "recall:which locker")
        assert "The user said: My locker has fact-4417." in server.requests[-1]["messages"][-1]["content"]

        assert {body["model"] for body in summaries(server)} == {"triage", "desk"}
        assert "Summary by desk" not in text_of(server.requests[-1])
        calls = [call for result in results for call in await client.task(result.task_id).inspect()]
        assert all(call.exact for call in calls)
        for call, body in zip(calls, server.requests, strict=False):
            assert [m["content"] for m in call.request.messages] == [m["content"] for m in body["messages"][1:]]
            assert [tool.name for tool in call.request.tools] == tools_of(body)
        assert sum(result.usage.input_tokens for result in results) == sum(call.usage.input_tokens for call in calls)


async def test_the_start_of_a_prompt_changes_seldom(serve):
    server = serve(reply)
    async with hub(server, 6000) as team:
        await chat(team, *(f"lookup:{number}" for number in range(40)))
    firsts = [body["messages"] for body in server.requests if body["model"] == "triage"]
    firsts = [messages for messages in firsts if messages[-1]["role"] == "user" and len(messages) > 2]
    changes = sum(earlier != later[: len(earlier)] for earlier, later in itertools.pairwise(firsts))
    assert 1 < changes <= 4


async def test_without_a_bound_all_that_history_allows_is_sent_and_the_rest_is_told_of(serve):
    server = serve(reply)
    async with alone(agent(server), None, history=40) as team:
        results = await chat(team, *(f"lookup:{number}" for number in range(12)))
    assert [bool(result.warnings) for result in results] == [False] * 11 + [True]
    assert codes(results) == {"history_dropped"} and not summaries(server)
    last = server.requests[-1]
    assert "left out" in text_of(last) and record_of(1) in text_of(last) and tools_of(last) == ["lookup"]


async def test_a_team_with_no_history_is_told_of_none(serve):
    server = serve(reply)
    async with alone(agent(server), history=0) as team:
        assert not codes(await chat(team, *small_talk(3)))
    assert [len(body["messages"]) for body in server.requests] == [2, 2, 2]


@pytest.mark.parametrize("bad_reply", [failure(400, "content_filter"), " "])
async def test_a_summary_that_fails_loses_nothing(serve, client, bad_reply):
    is_broken = True
    server = serve(lambda body: bad_reply if is_broken and is_for_a_summary(body) else reply(body))
    async with hub(server) as team:
        results = await chat(team, "It is fact-1.", *small_talk(6))
        assert codes(results[-1:]) == {"history_dropped"}
        assert "left out" in text_of(server.requests[-1]) and "content_filter" not in text_of(server.requests[-1])
        failed = [call.agent_name for call in await client.task(results[-1].task_id).inspect() if call.error]
        assert failed == ["triage", "desk"]

        is_broken = False
        assert not codes(await chat(team, "And now?"))
        assert "Summary by triage: fact-1" in text_of(server.requests[-1])


async def test_a_summary_model_writes_for_all_and_is_paid_for(serve):
    server, other = serve(reply), serve(reply)
    writer = OpenAIChat("writer", base_url=other.url, price=Price(1, 1))
    async with alone(agent(server, price=Price(0, 0)), summary_model=writer, processes=True) as team:
        results = await chat(team, "It is fact-1.", *small_talk(10))
    assert other.requests and not summaries(server) and "Summary by writer: fact-1" in text_of(server.requests[-1])
    assert sum(result.usage.cost > 0 for result in results) == len(other.requests)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"summary_model": 3}, "summary_model cannot be used"),
        ({"summary_model": SemanticRouter()}, "cannot be a summary_model"),
        ({"summary_model": ScriptedModel([], id="free"), "limits": Limits(cost=1)}, "price of 'free' is unknown"),
    ],
)
async def test_a_summary_model_that_cannot_work_is_refused_at_the_start(options, words):
    member = Agent("a", model=ScriptedModel([], price=Price(1, 1)))
    with pytest.raises(InvalidInput, match=words):
        await Team([member], processes=False, **options).run("Go")


async def test_a_script_is_not_used_up_by_summaries():
    script = ScriptedModel([f"Answer {number}. {FILLER}" for number in range(12)])
    async with alone(Agent("a", model=script)) as team:
        results = await chat(team, *small_talk(12))
    assert results[-1].content.startswith("Answer 11.") and codes(results[-1:]) == {"history_dropped"}


async def test_a_fork_has_the_summary_and_the_exact_text_of_its_moment(serve):
    server = serve(reply)
    async with alone(agent(server), history=8) as team:
        results = await chat(team, "My locker has fact-1.", *small_talk(25), "It is fact-2.", *small_talk(8))
        fork = await team.session("s").fork(results[25].task_id)
        await team.session("s").delete()
        server.requests.clear()
        [found] = await chat(team, "recall:locker fact", session_id=fork.id)
        assert "My locker has fact-1." in found.content and "fact-2" not in found.content
        assert "Summary by desk: fact-1" in text_of(server.requests[0])
        assert not any("My locker" in text_of(body) for body in summaries(server))

        server.requests.clear()
        await chat(team, "Hello")
        assert "fact" not in text_of(server.requests[0]) and "recall" not in tools_of(server.requests[0])


async def test_a_retry_of_a_summarised_task_leaves_no_other_out(serve, client):
    is_broken = True
    server = serve(lambda body: failure(400, "content_filter") if is_broken else reply(body))
    async with alone(agent(server)) as team:
        with pytest.raises(TaskFailed):
            await team.run("It is fact-0.", session_id="s", task_id="first")
        is_broken = False
        await chat(team, *(f"It is fact-{number}. {FILLER}" for number in range(1, 12)))
        assert summaries(server)
        assert not codes([await (await client.task("first").retry()).result()])
    assert all(re.search(rf"fact-{number}\b", text_of(server.requests[-1])) for number in range(12))


async def test_an_agent_that_has_long_had_no_turn_begins_from_a_colleagues_summary(serve):
    server = serve(reply)
    members = [agent(server), agent(server, "rare")]
    async with SwarmTeam(members, limits=Limits(history=8), processes=False) as team:
        await chat(team, "It is fact-1.", *small_talk(20))
        await team.session("s").set_agent_name("rare")
        server.requests.clear()
        assert not codes(await chat(team, "Well?"))
    assert len(server.requests) <= 2 and "fact-1" in text_of(server.requests[-1])


async def test_a_member_remembers_its_own_delegations_and_no_others(serve):
    def leading(body):
        if body["model"] == "leader" and not is_for_a_summary(body) and "secret" in body["messages"][-1]["content"]:
            return "Kept."
        return reply(body)

    server = serve(leading)
    leader, limits = OpenAIChat("leader", base_url=server.url), Limits(history_tokens=4000)
    async with Team([agent(server)], mode="route", model=leader, limits=limits, processes=False) as team:
        results = await chat(team, "My locker has fact-1.", "The secret locker has fact-2.", *small_talk(45))
        fork = await team.session("s").fork()
        for session_id in ("s", fork.id):
            results += await chat(team, "recall:locker", session_id=session_id)
            assert "My locker has fact-1." in results[-1].content
    assert not codes(results)
    members = [text_of(body) for body in server.requests if body["model"] == "desk"]
    assert [text for text in members if "fact-1" not in text or "fact-2" in text] == []
    assert "Summary by desk" in members[-1]


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_member_is_shown_an_earlier_request_whole_and_its_answer_as_its_own(serve, is_nested):
    server, letter = serve(reply), f"{'Dear all. ' * 600}It is fact-1."
    member = SwarmTeam([agent(server, "inner")], name="desk") if is_nested else agent(server)
    async with Team([member], mode="route", model=OpenAIChat("leader", base_url=server.url), processes=False) as team:
        assert not codes(await chat(team, letter, "What was it?"))
    said = [(message["role"], message["content"]) for message in server.requests[-1]["messages"][1:]]
    assert said == [("user", letter), ("assistant", f"Noted. {FILLER}"), ("user", "What was it?")]


async def test_a_workflows_named_conversation_is_bounded_and_others_see_none_of_it(serve):
    async def interview(message, ctx):
        for number, text in enumerate(["It is fact-1.", *small_talk(40)]):
            await ctx.call(f"say {number}", "desk", text, conversation="one")
        return (await ctx.call("other", "desk", "recall:fact-1")).content

    server = serve(reply)
    limits = Limits(history_tokens=1000, transfers=50)
    async with Workflow(interview, [agent(server)], limits=limits, processes=False) as team:
        result = await team.run("Go")
    assert result.content.startswith("Nothing earlier") and not result.warnings
    assert "Summary by desk: fact-1" in text_of(server.requests[-3])


async def test_what_the_policy_refused_is_neither_summarised_nor_recalled(serve):
    server = serve(reply)
    async with alone(agent(server), policy=Policy(validate_input=lambda text: "fact-9" not in text)) as team:
        with pytest.raises(TaskFailed):
            await chat(team, "My locker has fact-9.")
        results = await chat(team, *small_talk(10), "recall:locker")
    assert results[-1].content.startswith("Nothing earlier")
    assert summaries(server) and "fact-9" not in str(server.requests)


async def test_a_tool_of_the_users_keeps_the_name_recall(serve):
    def recall(query: str) -> str:
        return "The product is recalled."

    server = serve(reply)
    async with alone(agent(server, tools=[recall, lookup])) as team:
        results = await chat(team, "My locker is red.", *small_talk(10), "recall:locker", "recall_earlier:locker")
    assert results[-2].content == "The product is recalled." and "My locker is red." in results[-1].content


async def test_a_server_that_takes_no_tools_still_serves_a_long_chat(serve, client):
    server = serve(lambda body: failure(400, "desk does not support tools") if "tools" in body else reply(body))
    async with alone(agent(server, tools=())) as team:
        results = await chat(team, "It is fact-1.", *small_talk(12))
        assert all(call.exact and not call.request.tools for call in await client.task(results[-1].task_id).inspect())
    assert sum("tools" in body for body in server.requests) == 1 and "fact-1" in text_of(server.requests[-1])


async def test_a_small_window_gets_summaries_in_time(serve):
    server = serve(reply)
    async with alone(agent(server, context_window=2048), 16_000) as team:
        assert not codes(await chat(team, "It is fact-1.", *small_talk(30)))
    assert "fact-1" in text_of(server.requests[-1]) and max(len(json.dumps(body)) for body in server.requests) < 7000


async def test_a_file_of_a_summarised_task_is_recalled(serve):
    server = serve(reply)
    async with alone(agent(server)) as team:
        await team.run(
            "Read this", session_id="s", attachments=[Attachment(b"The lease ends in May.", "text/plain", "lease.txt")]
        )
        results = await chat(team, *small_talk(4))
        assert "ends in May" not in text_of(server.requests[-1]) and "lease.txt" in text_of(summaries(server)[0])
        results += await chat(team, "recall:lease.txt")
    assert "ends in May" in results[-1].content and not codes(results)


async def test_one_huge_message_is_summarised_in_bounded_requests_and_recalled_in_parts(serve):
    server = serve(reply)
    async with alone(agent(server)) as team:
        results = await chat(team, f"{'a ' * 100_000}the needle{' b' * 100_000}", "recall:needle")
    assert len(json.dumps(summaries(server)[0])) < 5000
    assert "the needle" in results[-1].content and len(results[-1].content) < 17_000


async def test_a_callers_instructions_outlast_summaries_and_a_cut_past_is_told_of(serve):
    server = serve(reply)
    past = [message for text in small_talk(30) for message in (UserMessage(text), AssistantMessage("Yes."))]
    async with alone(agent(server), history=40) as team:
        for session_id, given, warned in ("whole", past[:36], set()), ("cut", past, {"history_dropped"}):
            await team.session(session_id).begin(given, preface=[UserMessage("Answer in Dutch.")])
            assert codes(await chat(team, *small_talk(5), session_id=session_id)) == warned
            assert "Summary by" in text_of(server.requests[-1]) and "Answer in Dutch." in text_of(server.requests[-1])
