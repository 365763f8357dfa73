"""What can be seen of a task while it runs, and afterwards."""

import itertools
import json
import os
import signal
import time
from unittest.mock import ANY

import anyio
import pytest

from teambus import Agent, InvalidInput, OpenAIChat, SwarmTeam, TaskFailed, Team, ToolContext, Workflow
from teambus.testing import ScriptedModel, call
from tests.support.commands import until
from tests.support.desk import APP
from tests.support.model_server import Calls, ModelServer, failure
from tests.support.streams import copies_of

pytestmark = pytest.mark.usefixtures("bus")

SHOP = """
    import os, uuid
    from teambus import Agent, OpenAIChat, SwarmCenterTeam
    from tests.support.desk import hold, lookup

    def model(id):
        return OpenAIChat(id, base_url=os.environ["SERVER"], api_key="sk-very-secret", retries=1)

    def instructions(ctx):
        return f"The plan is {ctx.context['plan']}. {uuid.uuid4()}"

    orders = Agent("orders", instructions, model=[model("first"), model("second")], tools=[lookup, hold])
    team = SwarmCenterTeam(Agent("triage", "Sort it.", model=model("first")), [orders], name="shop")
"""


def as_received(body):
    """A request of the server's, in the words of `inspect`."""
    system, *messages = body["messages"]
    return (
        system["content"],
        [_received(message) for message in messages],
        [t["function"] for t in body.get("tools", ())],
    )


def _received(message):
    calls = [
        (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"])) for c in message.get("tool_calls", ())
    ]
    return message["role"], message["content"], calls, message.get("tool_call_id")


def as_inspected(row):
    request = row["request"]
    messages = [
        (m["role"], m["content"], [(c["id"], c["name"], c["arguments"]) for c in m.get("calls", ())], m.get("call_id"))
        for m in request["messages"]
    ]
    return request["system"], messages, request["tools"]


async def test_inspect_shows_what_the_server_received_across_a_transfer_a_fallback_a_crash_and_a_retry(
    cli, client, ledger
):
    script = [
        "Hello.",
        Calls(("transfer_to_orders", {})),
        failure(500),
        Calls(("lookup", {"tag": "a"})),  # The same model's second attempt.
        failure(401, "Bad key sk-very-secret"),
        Calls(("hold", {"tag": "b"})),  # The fallback's. Its worker is then killed.
        failure(401),
        failure(401),  # The task fails, and is retried.
        "Found.",
        "It was found.",
    ]
    replies = iter(script)
    with ModelServer(lambda _: next(replies)) as server:
        cli.start("up", cli.write("shop.py", SHOP), env={"SERVER": server.url})
        await client.run("shop", "Hi", session_id="s", task_id="first", context={"plan": "gold"})
        task = await client.submit("shop", "Where is it?", session_id="s", task_id="second")
        holder = await ledger.sees("hold", "b")
        while_running = cli.json("inspect", "second")
        os.kill(holder["pid"], signal.SIGKILL)
        with pytest.raises(TaskFailed):
            await task.result()
        await (await task.retry()).result()

    rows = [row for id in ("first", "second", "second~1") for row in cli.json("inspect", id)]
    attempts = [(a["model"], row) for row in rows for a in [*row["failed_attempts"], *[row] * bool(row["reply"])]]
    assert [(model, as_inspected(row)) for model, row in attempts] == [
        (r["model"], as_received(r)) for r in server.requests
    ]
    assert [row["agent_name"] for row in rows] == ["triage"] * 2 + ["orders"] * 4 + ["triage"]
    assert [row["reply"] and row["reply"]["content"] for row in rows[-3:]] == [None, "Found.", "It was found."]
    assert while_running == rows[1:4] and all(row["exact"] for row in rows)

    systems = [row["request"]["system"] for row in rows[2:6]]
    assert systems[0].startswith("The plan is gold.") and systems[0] == systems[2] != systems[3]
    assert "sk-very" not in json.dumps(rows) and await copies_of("sk-very", client) == {}
    assert "failed    first: HTTP 401: Bad key ***" in cli("inspect", "second").stdout


async def test_inspect_shows_a_compacted_request_and_a_session_stores_its_prompt_once(client):
    def read(page: int) -> str:
        return f"page {page} " * 300

    pages = itertools.count(1)

    def reply(body):
        return Calls(("read", {"page": page})) if "tools" in body and (page := next(pages)) % 6 else "Done."

    with ModelServer(reply) as server:
        agent = Agent(
            "a", "Read closely.", model=OpenAIChat("m", base_url=server.url, context_window=2000), tools=[read]
        )
        async with SwarmTeam([agent], name="t", processes=False):
            results = [await client.run("t", "Go", session_id="s") for _ in range(3)]
    rows = [call.to_dict() for result in results for call in await client.task(result.task_id).inspect()]
    assert "left out to fit" in json.dumps(server.requests[-1])
    assert [*map(as_inspected, rows)] == [*map(as_received, server.requests)]
    assert (await copies_of("Read closely.\\n\\nYour name", client))["sessions"] == 1


async def test_steps_and_a_takeover_are_told_once_and_while_their_turn_is_open(cli, client, ledger):
    cli.start("up", APP)
    public, early, late = [], [], []

    async def heard(message):
        public.append(json.loads(message.data))

    async def follow(events, into):
        async for event in events:
            into += [event.to_dict()] * bool(event.id)

    def has(events, *types):
        return [e["type"] for e in events if e.get("agent_name") == "orders"][1:] == list(types)

    store, before = await client._link.store(), time.time()
    async with store.bus.subscribed(store.names.event("*.*", "*"), heard), anyio.create_task_group() as group:
        group.start_soon(follow, client.stream("desk", "orders lookup:a redo:b", task_id="t", session_id="s"), early)
        steps = "model_call", "tool_call", "model_call"
        await until(lambda: has(early, *steps) and has(public, *steps))
        assert has(cli.json("events", "desk"), *steps) and has(cli.json("events", "desk", "--session", "s"), *steps)
        group.start_soon(follow, client.task("t").events(), late)
        await until(lambda: has(late, *steps))
        os.kill((await ledger.sees("redo", "b"))["pid"], signal.SIGKILL)
        await until(lambda: all(has(events, *steps, "recovery") for events in (early, late, public)))
        ledger.release("b")
        await until(lambda: public[-1]["type"] == "task_finished")
    # A cursor tells what its reader has had, and the log gives a takeover before the steps that came earlier.
    stored = {event.id: event.to_dict() | {"cursor": ANY} async for event in client.task("t").events()}
    for events in (early, late, public):
        assert len(events) == len(stored) and {event["id"]: event for event in events} == stored
        for count, event in enumerate(events, 1):
            rest = [later.id async for later in client.task("t").events(after=event["cursor"])]
            assert sorted(rest) == sorted(later["id"] for later in events[count:])
    assert before < early[0]["submitted_at"] <= early[0]["at"]


async def test_events_name_the_nested_teams_and_bring_a_tools_progress():
    def count(ctx: ToolContext) -> str:
        for number in (1, 2):
            ctx.progress(f"{number} of 2")
        return "counted"

    async def flow(message, ctx):
        return (await ctx.call("ask", "inner", message)).content

    inner = SwarmTeam([Agent("clerk", model=ScriptedModel([call("count"), "Two."]), tools=[count])], name="inner")
    lead = ScriptedModel([call("forward_task_to_member", member_id="middle")])
    async with Team(members=[Workflow(flow, [inner], name="middle")], mode="route", model=lead) as team:
        events = [event async for event in team.stream("Go", session_id="s")]
        assert "tool_progress" not in [event.type async for event in team.session("s").events(follow=False)]
    assert {tuple(e.path) for e in events if e.turn and e.agent_name == "clerk"} == {("middle", "inner")}
    moves = [(e.type, e.path) for e in events if e.type in ("delegation", "member_response")]
    assert moves == [
        ("delegation", []),
        ("delegation", ["middle"]),
        ("member_response", ["middle"]),
        ("member_response", []),
    ]
    work = [(e.type, e.text) for e in events if e.tool == "count"]
    assert work == [
        ("tool_started", None),
        ("tool_progress", "1 of 2"),
        ("tool_progress", "2 of 2"),
        ("tool_call", None),
    ]


@pytest.mark.parametrize(
    ("fn", "cause"), [(lambda ctx: ctx.context["plan"], "KeyError: 'plan'"), (lambda _: None, "return text")]
)
async def test_instructions_that_cannot_be_written_fail_the_task(fn, cause):
    async with SwarmTeam([Agent("a", fn, model=ScriptedModel(["ok"]))], processes=False) as team:
        with pytest.raises(TaskFailed, match=f"instructions of a could not be written.*{cause}"):
            await team.run("Go")
    with pytest.raises(InvalidInput, match=r"a function of \(ctx\)"):
        Agent("a", lambda: "text")
