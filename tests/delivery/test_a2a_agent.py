"""A member that is another framework's agent, in a process of its own."""

import json
import re

import pytest

from teambus import A2AAgent, AgentUnavailable, Attachment, InvalidInput, SwarmTeam, TaskFailed, Team
from teambus.testing import ScriptedModel, call
from tests.support.commands import until
from tests.support.files import picture
from tests.support.streams import copies_of

pytestmark = pytest.mark.system

KEY = "a-key-for-the-weather"
APP = """
from teambus import A2AAgent, SwarmTeam

team = SwarmTeam([A2AAgent({url!r}, name="weather", headers={{"X-Key": {key!r}}})], name="desk")
"""


@pytest.fixture
def start_foreign(cli, ledger):
    def start(*arguments):
        process = cli.start_python("-m", "tests.support.foreign_agent", *arguments, ready="is ready")
        return process, re.search(r"(\S+) is ready", process.output)[1]

    return start


@pytest.fixture
def foreign(start_foreign):
    return start_foreign()[1]


@pytest.fixture
def start_worker(cli, bus, foreign):
    cli.start("coordinator", app := cli.write("app.py", APP.format(url=foreign, key=KEY)))
    return lambda: cli.start("worker", app, "--agent", "weather")


async def test_its_card_describes_it_to_a_leader_and_its_question_reaches_our_user(bus, foreign, ledger):
    prompts = []

    def lead(request):
        prompts.append(str(request))
        last = request.messages[-1]
        return (
            last.content
            if last.role == "tool"
            else call("transfer_task_to_member", member_id="weather", task_description="ask")
        )

    async with Team([A2AAgent(foreign)], model=ScriptedModel(lead), processes=False) as team:
        async for event in team.stream("Will it rain?"):
            if event.type == "question_asked":
                assert (event.content, event.agent_name) == ("Which city?", "weather")
                await team.answer(event.question_id, "Ghent")
    assert "Sunny: Ghent" in event.result.content
    assert "Forecasts the weather" in prompts[0] and len(ledger.find("message")) == 2


async def test_a_session_is_one_context_with_its_files_and_a_failure_says_why(bus, foreign, ledger):
    async with SwarmTeam([A2AAgent(foreign)]) as team:
        await team.run("one", session_id="s", attachments=[Attachment(picture(), "image/png", "sky.png")])
        assert (await team.run("two", session_id="s")).content == "Sunny: two"
        with pytest.raises(TaskFailed, match="The radar is down"):
            await team.run("fail")
    one, two, other = ledger.find("message")
    assert one["context"] == two["context"] != other["context"] and (one["files"], two["files"]) == (["sky.png"], [])


async def test_its_text_streams_and_a_cancel_reaches_it(client, start_worker, ledger):
    worker = start_worker()
    task = await client.submit("desk", "hold a")
    async for event in task.events():
        if event.type == "text" and event.text == "Sunny: ":
            await task.cancel()
    await ledger.sees("cancel", "")
    assert {row["key"] for row in ledger.find("request")} == {KEY}
    assert not await copies_of(KEY, client) and KEY not in worker.output


@pytest.mark.parametrize("ends_meanwhile", [False, True])
async def test_after_a_kill_it_goes_back_to_its_task(client, start_worker, ledger, ends_meanwhile):
    worker = start_worker()
    task = await client.submit("desk", "hold a")
    await ledger.sees("hold", "a")
    await until(lambda: copies_of(ledger.find("message")[0]["task"], client))
    worker.kill()
    if ends_meanwhile:
        ledger.release("a")
    seen = len(ledger.find("request"))
    start_worker()
    await until(lambda: len(ledger.find("request")) > seen + 1)
    ledger.release("a")
    assert (await task.result()).content == "Sunny: hold a"
    assert len(ledger.find("message")) == len(ledger.find("hold")) == 1


async def test_a_message_whose_task_is_unknown_is_not_sent_again_even_by_a_retry(client, start_worker, ledger):
    worker = start_worker()
    task = await client.submit("desk", "silent")
    await ledger.sees("message", "silent")
    worker.kill()
    start_worker()
    with pytest.raises(TaskFailed, match="outcome is unknown"):
        await task.result()
    with pytest.raises(TaskFailed, match="outcome is unknown"):
        await (await task.retry()).result()
    assert len(ledger.find("message")) == 1


async def test_an_agent_that_does_not_stream_is_polled(bus, start_foreign):
    async with SwarmTeam([A2AAgent(start_foreign("HTTP+JSON")[1])], processes=False) as team:
        async for event in team.stream("ask"):
            if event.type == "question_asked":
                await team.answer(event.question_id, "Ghent")
    assert event.result.content == "Sunny: Ghent"


async def test_headers_do_not_follow_a_card_to_another_host(bus, foreign, start_foreign, ledger):
    _, named = start_foreign("JSONRPC", foreign)
    async with SwarmTeam([A2AAgent(named, headers={"X-Key": KEY})], processes=False) as team:
        assert (await team.run("Hi")).content == "Sunny: Hi"
    assert {(row["tag"], row["key"]) for row in ledger.find("request")} == {(named, KEY), (foreign, "")}


async def test_a_wrong_url_and_an_agent_that_is_down_are_named(bus, start_foreign):
    process, url = start_foreign()
    with pytest.raises(InvalidInput, match=r"no usable A2A card.*404"):
        A2AAgent(f"{url}/wrong")
    with pytest.raises(InvalidInput, match="url"):
        A2AAgent("weather")
    async with SwarmTeam([A2AAgent(url)], processes=False) as team:
        process.kill()
        with pytest.raises(TaskFailed, match=r"did not take the message.*Check that the agent is up"):
            await team.run("Hi")
    with pytest.raises(AgentUnavailable, match="name="):
        A2AAgent(url)


async def test_its_file_becomes_an_attachment_and_its_numbers_stay_whole(bus, foreign):
    async with SwarmTeam([A2AAgent(foreign)], processes=False) as team:
        result = await team.run("chart", session_id="s")
        files = [file for message in await team.session("s").history() for file in message.attachments]
    assert json.loads(result.content.splitlines()[0], parse_float=str) == {"order": 1042, "rain": "0.5"}
    assert files == [Attachment(b"day,rain", "text/csv", "rain.csv")]


async def test_an_answer_counts_though_the_agent_has_forgotten_its_task(bus, foreign, ledger):
    ledger.note("forget", "")
    async with SwarmTeam([A2AAgent(foreign)], processes=False) as team:
        assert (await team.run("Ghent")).content == "Sunny: Ghent"
