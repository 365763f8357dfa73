"""What must stay true with no option set: bans, rewritten input, and limits on a context and on threads."""

import threading

import pytest

from teambus import Agent, FunctionAgent, Policy, SwarmTeam, TaskFailed, tool
from teambus.testing import ScriptedModel, call
from teambus_worker.tools import invoke
from tests.support.commands import until
from tests.support.streams import copies_of


def echoing(**options):
    return SwarmTeam([FunctionAgent("echo", lambda message: message)], name="echo", processes=False, **options)


async def test_a_ban_outlasts_the_retention_of_its_session(client, monkeypatch):
    monkeypatch.setenv("TEAMBUS_RETENTION", "1")
    async with echoing():
        await client.run("echo", "rude words", session_id="s")
        await client.session("echo", "s").ban()

        async def has_expired():
            return not await copies_of("rude words", client)

        await until(has_expired)
        with pytest.raises(TaskFailed, match="banned"):
            await client.run("echo", "hello", session_id="s")
        await client.session("echo", "s").unban()
        assert (await client.run("echo", "hello", session_id="s")).content == "hello"


async def test_a_message_sent_before_a_policy_was_deployed_is_listed_as_rewritten(client):
    async with echoing():
        await client.run("echo", "first")
    task = await client.submit("echo", "card 4111")
    assert (await anext(client.tasks())).message == "card 4111"

    async with echoing(policy=Policy(rewrite_input=lambda text: text.replace("4111", "#"))):
        await task.result()
        assert (await anext(client.tasks())).message == "card #"
    assert await copies_of("card 4111", client) == {}


async def test_a_task_that_would_overfill_the_context_is_refused_and_the_session_goes_on(client):
    async with echoing():
        await client.run("echo", "one", session_id="s", context={"a": "x" * 8 * 2**20})
        with pytest.raises(TaskFailed, match="the limit is 16 MiB") as refused:
            await client.run("echo", "two", session_id="s", context={"b": "x" * 8 * 2**20})
        assert refused.value.result.error.code == "limit"
        assert (await client.run("echo", "three", session_id="s")).content == "three"


async def test_threads_that_never_return_do_not_pile_up(bus, monkeypatch):
    monkeypatch.setattr(invoke, "MAX_THREADS", len(invoke._busy_threads) + 2)
    released, began = threading.Event(), threading.Semaphore(0)

    @tool(timeout=0.5)
    def hang() -> str:
        began.release()
        released.wait(60)

    model = ScriptedModel(
        lambda request: last.content if (last := request.messages[-1]).role == "tool" else call("hang")
    )
    async with SwarmTeam([Agent("a", model=model, tools=[hang])], processes=False) as team:
        answers = []
        for number in range(3):
            answers.append((await team.run("go", session_id=str(number))).content)
            assert number == 2 or began.acquire(timeout=60)
        released.set()
    assert ["timed out" in answer for answer in answers] == [True, True, False] and "was not run" in answers[2]
