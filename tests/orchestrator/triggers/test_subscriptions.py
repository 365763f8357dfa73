import asyncio
import json

import pytest

from teambus import FunctionAgent, InvalidInput, Limits, Subscription, SwarmTeam, Workflow
from teambus.coordinator.triggers import subscriptions
from tests.support.commands import until
from tests.support.streams import copies_of


class Clerk:
    def __init__(self):
        self.heard, self.may_answer = [], asyncio.Event()
        self.may_answer.set()

    def team(self, *triggers, **options):
        async def note(message, ctx):
            self.heard.append(message)
            await self.may_answer.wait()
            return f"{ctx.session_id} {ctx.user_id}"

        return SwarmTeam([FunctionAgent("clerk", note)], name="shop", triggers=triggers, processes=False, **options)

    async def hears(self, client, *messages):
        """Once nothing is left to take or to run."""

        async def is_idle():
            is_busy = any([row.status in ("queued", "running") async for row in client.tasks()])
            return not is_busy

        async def has_no_backlog():
            return len(self.heard) >= len(messages) and (await client.triggers("shop"))[0].backlog == 0

        await until(has_no_backlog)
        await until(is_idle)
        assert sorted(self.heard) == sorted(messages)


@pytest.fixture
def clerk():
    return Clerk()


async def says(client, problem):
    return problem in ((await client.triggers("shop"))[0].problem or "")


async def test_each_new_message_is_a_task_and_none_from_before(orders, clerk, client):
    await orders.publish("before")
    await asyncio.sleep(0.01)
    async with clerk.team(Subscription("late", orders.delayed)):
        await orders.publish("one", "one", "\ufefftwo")
        await orders.publish("other", kind="shipped")
        await clerk.hears(client, "one", "one", "two")
    assert len({row.session_id async for row in client.tasks()}) == 3
    assert {e.trigger async for e in client.events("shop") if e.type == "task_accepted"} == {"late"}


async def test_the_functions_choose_the_text_and_the_session_whose_user_it_is_for(orders, clerk, client):
    async def text(message):
        return None if message.data == b"skip" else f"{message.subject.partition('.')[2]} {message.data.decode()}"

    trigger = Subscription("late", orders.delayed, message=text, session_id=lambda message: message.headers["Chat"])
    async with clerk.team(trigger) as team:
        await team.run("hi", session_id="s", user_id="ann")
        await orders.publish("skip", "1042", headers={"Chat": "s"})
        await clerk.hears(client, "hi", "delayed 1042")
        [view] = await client.triggers("shop")
        assert (await client.task(view.last_task_id).result()).content == "s ann"


async def test_a_session_that_a_message_begins_can_be_a_users(orders, clerk, client):
    async with clerk.team(Subscription("late", orders.delayed, user_id=lambda message: message.data.decode())):
        await orders.publish("ann")
        await clerk.hears(client, "ann")
    assert [row.user_id async for row in client.sessions(user_id="ann")] == ["ann"]


def test_a_change_to_a_helper_or_a_constant_is_new_code():
    def code_of(prefix="a", helper="text.upper()", unrelated=1):
        source = f"PREFIX, OTHER = {prefix!r}, {unrelated}\ndef helper(text): return {helper}\n"
        exec(f"{source}def read(message): return PREFIX + helper(message.data)", module := {"__name__": "app"})
        return Subscription("late", "orders", message=module["read"])._spec().code

    assert code_of() == code_of(unrelated=2)
    assert len({code_of(), code_of(prefix="b"), code_of(helper="text.lower()")}) == 3


async def test_a_message_that_cannot_be_read_is_set_aside_and_the_rest_go_on(orders, clerk, client, cli):
    async with clerk.team(Subscription("late", orders.delayed, message=lambda message: json.loads(message.data))):
        await orders.publish('"one"', "not JSON", "7", '""', '"two"')
        await clerk.hears(client, "one", "two")
        shown = cli("triggers", "shop")
    assert "3 set aside" in shown.stdout and "set_aside" in shown.stderr
    assert await copies_of("not JSON", client) == {"set_aside": 1}


async def test_replicas_keep_the_order_of_a_sessions_messages(orders, cli, client):
    code = f"""
        from teambus import FunctionAgent, Subscription, SwarmTeam
        late = Subscription("late", "{orders.delayed}", session_id=lambda message: "s")
        shop = SwarmTeam([FunctionAgent("clerk", str.upper)], triggers=[late])
    """
    cli.start("up", cli.write("app.py", code), "--replicas", 2)
    await orders.publish(*(sent := [f"m{number}" for number in range(100)]))

    async def started():
        said = [e.content async for e in client.events("shop") if e.type == "task_accepted"]
        return len(said) >= len(sent) and said

    assert await until(started) == sent


async def test_messages_are_taken_only_as_fast_as_the_team_works(orders, clerk, client, monkeypatch):
    monkeypatch.setattr(subscriptions, "TASKS_AT_WORK", 5)
    clerk.may_answer.clear()
    async with clerk.team(Subscription("late", orders.delayed)):
        await orders.publish(*(sent := [str(number) for number in range(40)]))
        await until(lambda: len(clerk.heard) == 5)
        await asyncio.sleep(1)
        assert (await client.triggers("shop"))[0].backlog == 35 and len([row async for row in client.tasks()]) == 5
        clerk.may_answer.set()
        await clerk.hears(client, *sent)


async def test_tasks_that_wait_for_a_person_hold_up_no_messages(orders, client, monkeypatch):
    async def ask(message, ctx):
        return await ctx.ask("confirm", "Really?")

    async def all_wait():
        return len(await client.questions()) == 4 and (await client.triggers("shop"))[0].backlog == 0

    monkeypatch.setattr(subscriptions, "TASKS_AT_WORK", 2)
    trigger = Subscription("late", orders.delayed, session_id=lambda message: message.data.decode())
    async with Workflow(ask, name="shop", triggers=[trigger], processes=False):
        await orders.publish(*"aaaabcd")
        await until(all_wait)


@pytest.mark.parametrize("retention", ["limits", "interest", "workqueue"])
async def test_a_trigger_keeps_its_position_through_a_release_that_changes_it(orders, clerk, client, retention):
    await orders.jetstream.delete_stream(orders.name)
    await orders.create(retention=retention)
    async with clerk.team(Subscription("late", orders.delayed)):
        await orders.publish("one")
        await clerk.hears(client, "one")
    await orders.publish("two")
    async with clerk.team(Subscription("late", f"{orders.name}.*", message=lambda message: message.data.decode() * 2)):
        await orders.publish("three", kind="lost")
        await clerk.hears(client, "one", "twotwo", "threethree")
    assert len(await orders.consumers()) == 1


async def test_a_release_takes_over_from_an_old_replica_and_a_removal_leaves_no_consumer(orders, cli, client):
    code = """
        from teambus import FunctionAgent, Subscription, SwarmTeam
        shop = SwarmTeam([FunctionAgent("clerk", str.upper)], triggers=[{}])
    """
    trigger = f'Subscription("late", "{orders.delayed}", message=lambda message: {{!r}})'
    cli.start("coordinator", cli.write("old.py", code.format(trigger.format("old"))))
    cli.start("coordinator", cli.write("new.py", code.format(trigger.format("new"))))
    await orders.publish(*"x" * 70)  # No worker is up, so some stay in the stream.

    async def taken():
        rows = [row.message async for row in client.tasks()]
        return len(rows) == 64 and (await client.triggers("shop"))[0].backlog == 6 and rows

    assert set(await until(taken)) == {"new"}
    await until(lambda: says(client, "64 of its tasks are queued or running"))
    last = cli.start("coordinator", cli.write("last.py", code.format("")))
    assert "the trigger late was removed, with a backlog of 6" in last.output
    await asyncio.sleep(2)
    assert await orders.consumers() == []


async def test_a_subscription_that_nobody_serves_says_so(orders, clerk, client):
    async with clerk.team(Subscription("late", orders.delayed)):
        pass
    await orders.publish("one")
    await until(lambda: says(client, "It needs a coordinator"))


async def test_a_consumer_that_is_lost_goes_on_from_its_position(orders, clerk, client):
    async with clerk.team(Subscription("late", orders.delayed)) as team:
        await orders.publish("one", "two")
        await clerk.hears(client, "one", "two")
        for row in [row async for row in client.sessions()]:
            await team.session(row.session_id).delete()
        await orders.jetstream.delete_consumer(orders.name, (await orders.consumers())[0].name)
        await orders.publish("three")
        await clerk.hears(client, "one", "two", "three")


async def test_a_stream_that_is_made_again_has_its_messages_taken_though_their_sequences_repeat(orders, clerk, client):
    async with clerk.team(Subscription("late", orders.delayed)):
        await orders.publish("one")
        await clerk.hears(client, "one")
        await orders.jetstream.delete_stream(orders.name)
        assert "has no consumer" in (await client.triggers("shop"))[0].problem
        await orders.create()
        await orders.publish("two")
        await clerk.hears(client, "one", "two")


async def test_an_unnamed_team_leaves_no_consumer(orders):
    async with SwarmTeam([FunctionAgent("clerk", str.upper)], triggers=[Subscription("late", orders.delayed)]):
        assert len(await orders.consumers()) == 1
    assert await orders.consumers() == []


async def test_a_subject_that_no_stream_holds_stops_the_release_and_changes_nothing(orders, clerk, client):
    async with clerk.team(Subscription("late", orders.delayed)):
        pass
    with pytest.raises(InvalidInput, match=r"no JetStream stream holds the subject 'nowhere\.delayed'"):
        await clerk.team(Subscription("other", "nowhere.delayed"), limits=Limits(transfers=1)).async_setup()
    assert [view.name for view in await client.triggers("shop")] == ["late"] and await orders.consumers()


async def test_a_wildcard_that_reaches_teambus_own_subjects_is_refused(bus, clerk, monkeypatch):
    monkeypatch.setenv("TEAMBUS_NAMESPACE", "wild")
    with pytest.raises(InvalidInput, match="subjects of teambus's own"):
        await clerk.team(Subscription("late", "*.wild.log.>")).async_setup()


@pytest.mark.parametrize(
    ("subject", "options", "said"),
    [
        ("teambus.default.events.>", {}, "teambus's own"),
        (">", {}, "teambus's own"),
        ("orders delayed", {}, "needs a NATS subject"),
        ("orders..delayed", {}, "needs a NATS subject"),
        ("orders.>.x", {}, "needs a NATS subject"),
        ("orders.delayed", {"session_id": "s"}, "session_id= takes a function of the NATS message"),
        ("orders.delayed", {"message": lambda: "hi"}, "message= takes a function"),
    ],
)
def test_a_wrong_subscription_is_an_error_that_names_the_cause(subject, options, said):
    with pytest.raises(InvalidInput, match=said):
        Subscription("late", subject, **options)
