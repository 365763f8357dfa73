"""Quotas, and the totals of usage."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from teambus import (
    Agent,
    Completion,
    InvalidInput,
    Limits,
    Model,
    Price,
    Quota,
    SwarmCenterTeam,
    SwarmTeam,
    TaskFailed,
    Team,
    Usage,
)
from teambus.testing import ScriptedModel, call
from teambus_protocol.schema.users import user_hash
from teambus_protocol.storage.usage import UsageStore
from tests.support.commands import until

pytestmark = pytest.mark.usefixtures("one_day")

CALL = Usage(90, 10, 0, 0.01)


class Counting(Model):
    """Calls the tool that the message names, if it names one."""

    def __init__(self, id="m"):
        self.id, self.price, self.calls = id, Price(0, 0), 0

    async def complete(self, request, text):
        self.calls += 1
        last = request.messages[-1]
        if last.role == "user" and last.content in (each.name for each in request.tools):
            return Completion("", [call(last.content)], usage=CALL)
        return Completion("Done.", usage=CALL)


def shop(model, quota=None, tools=()):
    clerk = Agent("clerk", model=model, tools=tools)
    return SwarmTeam([clerk], name="shop", limits=Limits(per_user=quota), processes=False)


async def rows(client, by, **options):
    return {row.key: (row.tasks, row.input_tokens) for row in await client.usage(by=by, **options)}


@pytest.mark.parametrize("quota", [Quota(tokens=200), Quota(cost=0.02, period="month")])
async def test_a_quota_holds_over_sessions_restarts_and_erasure_for_its_user_alone(bus, client, quota):
    async with shop(model := Counting(), quota) as team:
        for session in ("a", "b"):
            await team.run("hi", session_id=session, user_id="ann")
            await team.session(session).delete()
    async with shop(model, quota) as team:
        with pytest.raises(TaskFailed, match=r"\(quota\).*begins again at") as refused:
            await team.run("hi", user_id="ann")
        with pytest.raises(TaskFailed, match="quota"):
            await (await client.task(refused.value.result.task_id).retry()).result()
        assert model.calls == 2
        for user in ("bob", None, None, None):
            await team.run("hi", user_id=user)


async def test_a_task_that_the_quota_stopped_goes_on_in_the_next_period(bus, client, monkeypatch):
    paid, ends = [], time.time() + 3600

    def pay():
        paid.append(1)

    monkeypatch.setattr(Quota, "end_of_period", lambda quota, now: ends)
    async with shop(Counting(), Quota(tokens=100), [pay]) as team:
        with pytest.raises(TaskFailed, match="quota"):
            await team.run("pay", user_id="ann", task_id="t")
        monkeypatch.setattr("teambus_protocol.storage.quota.time", type("Later", (), {"time": lambda: ends}))
        assert (await (await client.task("t").retry()).result()).content == "Done." and paid == [1]
        assert await rows(client, "user") == {"ann": (2, 180)}


async def test_a_nested_teams_quota_holds_for_it_alone(bus):
    inner = SwarmTeam([Agent("clerk", model=Counting())], name="inner", limits=Limits(per_user=Quota(tokens=100)))
    asking = call("transfer_task_to_member", member_id="inner", task_description="hi")
    async with Team([inner], model=ScriptedModel([asking, "Done."]), processes=False) as team:
        errors = [(await team.run("hi", user_id="ann")).member_responses[0].error for _ in range(2)]
    assert [error and error.code for error in errors] == [None, "quota"]


@pytest.mark.parametrize(
    ("period", "end"), [("hour", (2026, 12, 31, 23)), ("day", (2027, 1, 1)), ("month", (2027, 1, 1))]
)
def test_periods_end_in_utc(period, end):
    now = datetime(2026, 12, 31, 22, 59, tzinfo=UTC).timestamp()
    assert Quota(tokens=1, period=period).end_of_period(now) == datetime(*end, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("options", [{}, {"cost": 0}, {"tokens": 1.5}, {"cost": "5"}, {"cost": 1, "period": "week"}])
def test_a_quota_that_could_not_hold_is_refused(options):
    with pytest.raises(InvalidInput, match="Quota"):
        Quota(**options)


async def test_a_quota_on_cost_needs_prices(bus):
    with pytest.raises(InvalidInput, match="price of 'scripted' is unknown"):
        await shop(ScriptedModel([]), Quota(cost=1)).async_setup()


async def test_usage_is_given_by_day_user_agent_and_model(bus, client, cli):
    triage, desk = Agent("triage", model=Counting("small")), Agent("desk", model=Counting("large"))
    async with SwarmCenterTeam(triage, [desk], name="shop", processes=False) as team:
        await team.run("transfer_to_desk", session_id="s", user_id="ann")
        await team.session("s").fork()
        await team.run("hi")
        today = datetime.now(UTC).date()
        assert await rows(client, "day") == {str(today): (2, 360)}
        assert await rows(client, "user") == {"ann": (1, 270), None: (1, 90)}
        assert await rows(client, "agent") == {"triage": (2, 270), "desk": (1, 90)}
        assert await rows(client, "model") == {"small": (2, 270), "large": (1, 90)}
        assert await rows(client.as_user("ann"), "day") == {str(today): (1, 270)}
        assert await rows(client, "day", since=today, until=str(today)) == {str(today): (2, 360)}
        assert not await rows(client, "day", until=today - timedelta(1))
    assert json.loads(cli("usage", "shop", "--json").stdout)["cost"] == 0.04
    assert "must be a date" in cli("usage", "--since", "last week", status=2).stderr


async def test_totals_outlive_erasure_even_of_a_running_task_and_the_name_does_not(bus, client):
    began = []

    async def wait():
        began.append(1)
        await asyncio.Event().wait()

    async with shop(Counting(), tools=[wait]) as team:
        await team.run("hi", session_id="done", user_id="ann")
        await client.submit("shop", "wait", session_id="running", user_id="ann")
        await until(lambda: began)
        await team.session("running").delete()
        assert await rows(client, "user") == {"ann": (1, 180)}
        await team.session("done").delete()
        assert await rows(client, "user") == {"(erased)": (1, 180)}


async def test_a_page_of_totals_that_the_store_has_lost_is_counted_again(bus, client):
    async with shop(Counting()) as team:
        for user in "ann", "bob", "ann":
            await team.run("hi", user_id=user)
        before = await rows(client, "user"), await rows(client, "day")
    store = await client._link.store()
    [(day, _)] = (await UsageStore(store).bookmark()).days.values()
    await store.purge(store.names.sessions, store.names.usage_page("shop", day, user_hash("ann")[0]))
    async with shop(Counting()):
        assert (await rows(client, "user"), await rows(client, "day")) == before
    assert before[0] == {"ann": (2, 180), "bob": (1, 90)}
