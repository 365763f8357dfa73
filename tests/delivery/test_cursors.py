"""Every `events()` goes on after a cursor."""

import contextlib

import pytest

from teambus import InvalidInput, Policy
from tests.support.desk import desk

pytestmark = pytest.mark.usefixtures("bus", "ledger")

SOURCES = {
    "task": lambda client, follow, **after: client.task("t").events(**after),
    "session": lambda client, follow, **after: client.session("desk", "s").events(follow=follow, **after),
    "team": lambda client, follow, **after: client.events("desk", follow=follow, **after),
}


@pytest.mark.parametrize("source", SOURCES)
async def test_a_reader_that_leaves_after_each_event_misses_none_and_has_none_twice(source, client, ledger):
    async with desk(processes=False):
        await client.submit("desk", "orders lookup:a hold:b", session_id="s", task_id="t")
        await ledger.sees("hold", "b")
        read = []
        while not (read and read[-1].result):
            after = read[-1].cursor if read else None
            async with contextlib.aclosing(SOURCES[source](client, True, after=after)) as events:
                read.append(await anext(event async for event in events if event.cursor))
            if read[-1].type == "turn_started" and read[-1].agent_name == "orders" and source == "team":
                ledger.release("b")  # It gets the steps of a turn that was open at its cursor when that ends.
            elif read[-1].tool == "lookup":
                ledger.release("b")
        stored = [event async for event in SOURCES[source](client, False)]
        assert read == stored
        assert [event async for event in SOURCES[source](client, False, after=read[-1].cursor)] == []


@pytest.mark.parametrize("source", ["session", "team"])
async def test_a_cursor_in_the_middle_of_a_guarded_task_shows_none_of_its_text(source, client, ledger):
    async with desk(processes=False, policy=Policy(validate_output=lambda _: True)):
        handle = await client.submit("desk", "orders lookup:a hold:b", session_id="s", task_id="t")
        await ledger.sees("hold", "b")
        started = await anext(e async for e in SOURCES[source](client, False) if e.type == "turn_started")
        assert "found a" not in str([event async for event in SOURCES[source](client, False, after=started.cursor)])
        await handle.cancel()


@pytest.mark.parametrize("source", SOURCES)
async def test_a_cursor_that_the_store_has_not_reached_is_refused(source, client):
    async with desk(processes=False):
        await client.run("desk", "hello", session_id="s", task_id="t")
        with pytest.raises(InvalidInput, match="beyond all that is stored"):
            await anext(SOURCES[source](client, True, after="9999.1"))


async def test_the_command_line_goes_on_after_a_cursor(cli, client):
    cli.start("up", "tests.support.desk:team")
    await client.run("desk", "hello")
    events = cli.json("events", "desk")
    assert cli.json("events", "desk", "--after", events[2]["cursor"]) == events[3:]
