"""`on_task_finished`."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

import pytest

from teambus import FunctionAgent, InvalidInput, Policy, SwarmTeam, TaskFailed
from teambus.web.metrics import Metrics
from teambus_protocol.schema import codec
from teambus_protocol.schema.commands import TaskRecord
from teambus_protocol.schema.results import Result
from teambus_protocol.schema.triggers import Notice
from teambus_protocol.storage.inbox import claim
from teambus_protocol.storage.triggers import NoticeFailure, NoticeFailures
from tests.support.commands import until
from tests.support.streams import copies_of


def echo(message):
    assert message != "fail"
    return message


def team_of(fn, **options):
    return SwarmTeam([FunctionAgent("clerk", echo)], name="shop", on_task_finished=fn, processes=False, **options)


async def notices(client):
    return (await client.triggers("shop"))[-1]


async def test_every_ending_is_told_as_clients_see_it(bus, client):
    heard = []
    policy = Policy(lambda text: text != "refused", rewrite_output=lambda text: text.replace("4111", "card"))
    async with team_of(heard.append, policy=policy) as team:
        results = [await team.run("pay 4111")]
        for message in "fail", "refused":
            with pytest.raises(TaskFailed) as failure:
                await team.run(message)
            results.append(failure.value.result)
        later = await client.submit("shop", "hi", start_at=time.time() + 3600)
        await later.cancel()
        results.append((await later.view()).result)
    assert sorted(heard, key=str) == sorted(results, key=str) and results[0].content == "pay card"


@dataclass
class Answer:
    number: int


async def test_it_gets_a_typed_output(bus):
    heard = []
    async with team_of(heard.append, output_type=Answer) as team:
        await team.run('{"number": 7}')
    assert [result.output for result in heard] == [Answer(7)]


def test_a_script_that_simply_ends_hears_of_its_last_task(cli):
    code = """
        import time
        from teambus import FunctionAgent, SwarmTeam

        def hear(result):
            time.sleep(0.3)
            print("Heard", result.content)

        SwarmTeam([FunctionAgent("clerk", str.upper)], on_task_finished=hear).print_response("hello")
    """
    assert cli.python(cli.write("script.py", code)).stdout.splitlines() == ["HELLO", "Heard HELLO"]


async def test_a_notice_that_keeps_failing_shows_and_holds_up_no_other(bus, client, cli):
    heard, is_broken, never = [], True, asyncio.Event()

    async def hear(result):
        if result.content == "hang":
            await never.wait()
        if result.content == "bad" and is_broken:
            raise ValueError("my secret")
        heard.append(result.content)

    async def has_failed_twice():
        return "attempt 1" not in ((await notices(client)).problem or "attempt 1")

    async def is_clear():
        return (view := await notices(client)).backlog == view.failing == 0

    async with team_of(hear) as team:
        for message in "bad", "hang", "good":
            await team.run(message, session_id="s", task_id=message)
        await until(has_failed_twice)
        assert heard == ["good"]
        shown = cli("triggers", "shop")
        assert "1 failing" in shown.stdout and "raised ValueError for the task 'bad'" in shown.stderr
        assert 'teambus_notices_failing{team="shop"} 1.0' in Metrics().render(await client.overview()).decode()
        assert not await copies_of("my secret", client)
        is_broken = False
        never.set()
        await until(is_clear)
    assert sorted(heard) == ["bad", "good", "hang"]


async def test_the_pause_grows_with_failed_calls_and_not_with_deliveries(bus, client):
    """A notice is also delivered again after a crash, or while its entry is yet to be stored."""
    calls = []

    def fail_once(result):
        calls.append(result)
        assert len(calls) > 1

    async with team_of(lambda result: 1 / 0) as team:
        await team.run("hi")
    store = await client._link.store()
    await NoticeFailures(store, "shop").remove()
    subject = f"{store.bus.api}.CONSUMER.MSG.NEXT.{store.names.inboxes}.{store.names.notice_consumer('shop')}"
    deliveries = []

    async def give_back(message):
        if message.reply:
            deliveries.append(message)
            await store.bus.publish(message.reply, b"-NAK")

    async with store.bus.subscribed(inbox := store.bus.new_inbox(), give_back):
        await store.bus.publish(subject, b'{"batch": 10}', inbox)
        await until(lambda: len(deliveries) == 10)
    async with team_of(fail_once):
        await until(lambda: len(calls) == 2)


async def test_after_an_erasure_a_notice_has_no_text_and_a_dropped_task_has_one_too(bus, client):
    heard, failed = [], []

    def fail(result):
        failed.append(result)
        raise ConnectionError

    async with team_of(fail) as team:
        await client.submit("shop", "my secret", session_id="s", task_id="later", start_at=time.time() + 3600)
        await team.run("my secret", session_id="s", task_id="done")
        await until(lambda: failed)
        await team.session("s").delete()
    assert not await copies_of("my secret", client)
    async with team_of(heard.append):
        await until(lambda: len(heard) == 2)
    told = {(each.task_id, each.status, each.content, each.warnings[0].code) for each in heard}
    assert told == {("done", "done", "", "not_stored"), ("later", "cancelled", "", "not_stored")}


async def test_retention_spares_a_session_until_its_notice_is_through(bus, client, monkeypatch):
    heard, mended_at = [], time.time() + 3

    def hear(result):
        assert time.time() > mended_at
        heard.append(result.content)

    async def has_expired():
        return not [row async for row in client.sessions()]

    monkeypatch.setenv("TEAMBUS_RETENTION", "0.5")
    async with team_of(hear) as team:
        await team.run("hi")
        await until(has_expired)
        assert await until(lambda: heard) == ["hi"]


def test_an_unnamed_team_tells_of_the_tasks_that_it_drops(cli):
    code = """
        import time
        from teambus import FunctionAgent, SwarmTeam

        async def clerk(message, ctx):
            return await ctx.submit("later", start_at=time.time() + 3600) and "ok"

        team = SwarmTeam([FunctionAgent("clerk", clerk)], on_task_finished=lambda r: print(r.status, r.trigger))
        team.print_response("hello")
    """
    done = cli.python(cli.write("script.py", code))
    assert sorted(done.stdout.splitlines()) == ["cancelled ctx.submit", "done None", "ok"]
    assert "tasks still to come" in done.stderr


async def test_a_notice_of_an_entry_that_was_never_stored_tells_nothing(bus, client):
    heard = []

    async def is_clear():
        return (await notices(client)).backlog == 0

    async with team_of(heard.append) as team:
        task = await client.submit("shop", "hi", session_id="s", start_at=time.time() + 3600)
        await team.session("s").emit("hi")
        store, (record, _) = await client._link.store(), await task._record()
        end = (await store.last(store.names.sessions, store.names.log("shop.s"))).seq
        notice = Notice(end, record, Result(status="done", task_id=task.task_id, session_id="s"))
        await store.append(store.names.notice("shop.s"), codec.encode(notice))
        await team.session("s").emit("another decision came first")
        await until(is_clear)
    assert heard == []


async def test_a_task_of_which_the_store_has_kept_only_the_id_is_neither_listed_nor_waited_for(bus, client):
    heard = []

    async def is_clear():
        return (await notices(client)).backlog == 0

    async with team_of(heard.append):
        store = await client._link.store()
        record = (await claim(store, TaskRecord("t", "shop", "s", "", time.time() - 3600))).seq
        notice = Notice(record + 1, record, Result(status="done", task_id="t", session_id="s"))
        await store.append(store.names.notice("shop.s"), codec.encode(notice))
        await until(is_clear)
    assert heard == [] and [row async for row in client.tasks()] == []


async def test_a_failing_notice_is_shown_even_if_its_tasks_record_was_lost(bus, client):
    """After lost writes another message has the record's sequence."""
    async with team_of(lambda result: 1 / 0) as team:
        await team.run("hi", session_id="s")
    store = await client._link.store()
    failures, entry = NoticeFailures(store, "shop"), await store.last(store.names.sessions, store.names.log("shop.s"))
    await failures.remove()
    await failures.put(NoticeFailure(entry.seq, 1, "raised OSError"))
    assert "raised OSError for a task that is no longer stored" in (await notices(client)).problem

    await store.purge(store.names.inboxes, store.names.notice("shop.s"))
    assert ((view := await notices(client)).failing, view.problem) == (0, None)


async def test_a_release_without_it_reports_its_backlog_and_leaves_nothing(bus, client, cli):
    async with team_of(lambda result: 1 / 0) as team:
        await team.run("hi")
    code = 'from teambus import FunctionAgent, SwarmTeam\nshop = SwarmTeam([FunctionAgent("clerk", str.upper)])'
    said = cli("run", cli.write("app.py", code), "hi").stderr
    assert "on_task_finished was removed, with a backlog of 1" in said
    store = await client._link.store()
    assert not await store.api(f"CONSUMER.INFO.{store.names.inboxes}.{store.names.notice_consumer('shop')}")
    assert not await store.subjects(store.names.inboxes, store.names.notice("shop.*"))


@pytest.mark.parametrize("fn", ["url", lambda: None, contextlib], ids=["text", "no parameter", "module"])
def test_what_cannot_be_called_with_a_result_is_an_error(fn):
    with pytest.raises(InvalidInput, match="takes a function of the result"):
        team_of(fn)
