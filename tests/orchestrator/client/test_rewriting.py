"""`rewrite_input` and `rewrite_output`."""

import json
import re
from dataclasses import dataclass

import pytest

from teambus import Agent, Policy, SwarmTeam, TaskConflict, TaskFailed, Team, ToolContext
from teambus.testing import ScriptedModel, call
from tests.support.commands import until
from tests.support.nats_server import NatsServer
from tests.support.nats_versions import nats_2_10
from tests.support.streams import copies_of

CARD = "4111111111111111"
APP = """
    import re
    from teambus import Policy
    from tests.support.desk import desk

    async def hide(text):
        if "break" in text:
            raise ValueError(text)
        return re.sub(r"\\d{16}", "[card]", text)

    team = desk(policy=Policy(rewrite_input=hide, validate_input=lambda text: "4111" not in text))
"""


def hide(text):
    return re.sub(r"\d{16}", "[card]", text)


@pytest.mark.parametrize("server", ["installed", "2.10"])
async def test_once_a_task_has_begun_its_raw_input_is_nowhere(cli, ledger, tmp_path, monkeypatch, server):
    from teambus import Client

    binary = nats_2_10() if server == "2.10" else None
    with NatsServer(tmp_path / "nats", "max_payload: 16384", binary=binary) as nats:
        monkeypatch.setenv("NATS_URL", nats.url)
        up = cli.start("up", cli.write("app.py", APP), env={"TEAMBUS_LOG": "debug"})
        async with Client() as client:
            extras = [("", {}), (f" {CARD}" * 2000, {}), ("", {"large": "x" * 20_000})]
            for tag, (more, context) in enumerate(extras):
                task = await client.submit("desk", f"orders {CARD} hold:{tag}{more}", context=context)
                await ledger.sees("hold", str(tag))
                assert await copies_of(CARD, client) == {}
                ledger.release(tag)
                await task.result()
            broken = await client.submit("desk", f"break {CARD}")
            for failing in (broken, None):
                with pytest.raises(TaskFailed, match="could not rewrite the message"):
                    await (failing or await broken.retry()).result()
            assert [row.message async for row in client.tasks(search="card")][-1] == "orders [card] hold:0"
            assert await copies_of(CARD, client) == {}
        files = [path for path in (tmp_path / "nats").rglob("*") if path.is_file()]
        assert files and not [path for path in files if CARD.encode() in path.read_bytes()]
    assert "It raised ValueError" in up.output and CARD not in up.output + json.dumps(ledger.find("model"))


async def test_the_same_task_twice_is_one_task_and_an_answer_is_rewritten_too(bus, client):
    model = ScriptedModel(lambda r: r.messages[-1].content if r.number else call("ask_user", question="Which card?"))
    async with SwarmTeam([Agent("a", model=model, ask_user=True)], name="t", policy=Policy(rewrite_input=hide)):
        task, _ = [await client.submit("t", f"Pay with {CARD}", task_id="one") for _ in range(2)]
        with pytest.raises(TaskConflict):
            await client.submit("t", "Pay later", task_id="one")
        [question] = await until(client.questions)
        await client.answer(question.id, f"It is {CARD}.")
        assert (await task.result()).content == "It is [card]."
        assert await copies_of(CARD, client) == {}


async def test_text_that_rewrite_output_removes_reaches_no_client(bus, client):
    def find(ctx: ToolContext) -> str:
        ctx.progress(CARD)
        raise ValueError(CARD)

    member = Agent("m", model=ScriptedModel([[CARD, call("find")], f"It is {CARD}."]), tools=[find])
    lead = ScriptedModel([call("transfer_task_to_member", member_id="m", task_description=CARD), f"Use {CARD}."])
    policy = Policy(rewrite_output=hide, validate_output=lambda text: CARD not in text)
    async with Team(members=[member], mode="coordinate", model=lead, policy=policy, name="t") as team:
        public = []

        async def heard(message):
            public.append(message.data.decode())

        store = await client._link.store()
        async with store.bus.subscribed(store.names.event("*.*", "*"), heard):
            events = [event.to_dict() async for event in team.stream("Go", session_id="s")]
            await team.session("s").emit(CARD)
            await until(lambda: '"emit"' in public[-1])
        history = await team.session("s").history()
    result = events[-1]["result"]
    assert (result["content"], result["member_responses"][0]["content"]) == ("Use [card].", "It is [card].")
    assert result["warnings"] == [{"code": "tool_failed", "message": "The tool find of m failed."}]
    assert CARD not in json.dumps([events, public, [message.content for message in history]])


@dataclass
class Note:
    text: str


@pytest.mark.parametrize("typed", ["agent", "team"])
async def test_a_typed_answer_is_read_again_from_its_rewritten_text(bus, client, typed):
    model = ScriptedModel(lambda request: json.dumps({"text": request.messages[-1].content}))
    agent = Agent("a", model=model, output_type=Note if typed == "agent" else None)
    policy = Policy(rewrite_output=lambda text: "No." if "ruin" in text else hide(text))
    async with SwarmTeam([agent], name="t", policy=policy, output_type=Note if typed == "team" else None) as team:
        assert (await client.run("t", CARD)).output == {"text": "[card]"}
        assert (await team.run(CARD)).to_dict()["output"] == {"text": "[card]"}
        with pytest.raises(TaskFailed, match="does not have its output type"):
            await team.run(f"ruin {CARD}")


@pytest.mark.parametrize("rewriter", [lambda _: None, lambda _: " ", lambda _: 1 / 0])
async def test_a_rewriter_that_gives_no_text_refuses_and_bans_nobody(bus, rewriter):
    policy = Policy(rewrite_output=rewriter, auto_ban=True)
    async with SwarmTeam([Agent("a", model=ScriptedModel([CARD]))], policy=policy, processes=False) as team:
        with pytest.raises(TaskFailed, match="could not rewrite the answer") as failed:
            await team.run("Go", session_id="s")
        assert failed.value.result.content == policy.ban_message and not await team.session("s").is_banned()
