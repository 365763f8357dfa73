"""A summary outlasts a crash, is paid for once, and is erased with its session."""

import asyncio
import os
import signal

from teambus import Limits, OpenAIChat, Price, SwarmTeam, TaskFailed
from tests.support.commands import until
from tests.support.long_chat import agent, alone, chat, is_for_a_summary, reply, small_talk, text_of
from tests.support.model_server import ModelServer
from tests.support.streams import copies_of


async def test_a_stored_summary_is_not_made_again_after_a_kill(client):
    is_held = True

    async def hold_after_a_summary(body):
        while is_held and "Summary by" in text_of(body):
            await asyncio.sleep(0.01)
        return reply(body)

    with ModelServer(hold_after_a_summary) as server:
        async with alone(agent(server), name="t", processes=True):
            handles = [await client.submit("t", text, session_id="s") for text in ["It is fact-1.", *small_talk(9)]]
            await until(lambda: server.requests and "Summary by" in text_of(server.requests[-1]))
            os.kill((await client.agents())[0].pid, signal.SIGKILL)
            is_held = False
            results = [await handle.result() for handle in handles]
            [made] = [e async for e in client.events("t") if e.reason == "summary"]
            assert sum(map(is_for_a_summary, server.requests)) == 1 and not any(each.warnings for each in results)
            calls = await client.task(made.task_id).inspect()
            assert (await client.task(made.task_id).result()).usage == calls[0].usage + calls[1].usage

            assert await copies_of("Summary by desk", client)
            await client.session("t", "s").delete()
            assert not await copies_of("Summary by desk", client)


async def test_a_summary_counts_against_the_limit_on_spending(bus):
    with ModelServer(reply) as server:
        writer = OpenAIChat("writer", base_url=server.url, price=Price(1e6, 1e6))
        limits = Limits(cost=1, history_tokens=1000)
        async with SwarmTeam([agent(server, price=Price(0, 0))], limits=limits, summary_model=writer) as team:
            errors = []
            for text in small_talk(11):
                try:
                    await chat(team, text)
                except TaskFailed as failed:
                    errors.append(failed.result.error.code)
    assert errors == ["limit"] and "Summary by writer" in text_of(server.requests[-1])
