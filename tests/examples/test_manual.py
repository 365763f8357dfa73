"""The README's and the manual's code runs, and so does the starter."""

import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from teambus import Agent, SwarmTeam, Usage
from tests.support.commands import ROOT
from tests.support.files import picture, times_sent
from tests.support.model_server import Calls, ModelServer
from tests.support.streams import copies_of

TOPICS = [
    "teams",
    "tools",
    "sessions",
    "waits",
    "workflows",
    "models",
    "routing",
    "attachments",
    "cost",
    "privacy",
    "debugging",
]
PAGES = ["README.md", *(f"docs/{topic}.md" for topic in TOPICS)]
BLOCKS = {
    f"{page}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
}


def help_desk_model(request):
    if not (tools := {offered["function"]["name"] for offered in request.get("tools", ())}):
        return "Here you are."
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    if results:
        return results[0].removeprefix("orders answered: ").splitlines()[0]
    return Calls(("order_status", {"order_id": 1042}) if "order_status" in tools else ("transfer_to_orders", {}))


@pytest.fixture
def model():
    with ModelServer(help_desk_model) as server:
        yield {"TEAMBUS_MODEL": "m", "OPENAI_BASE_URL": server.url}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_of_the_manual_runs(name, cli, model):
    (cli.folder / "dent.png").write_bytes(picture())
    done = cli.python(cli.write("example.py", BLOCKS[name]), env=model)
    assert "Traceback" not in done.stderr
    assert not name.startswith("README") or done.stdout == "Order 1042 left the depot this morning.\n"


async def test_the_manuals_own_model_drives_a_tool(bus):
    async def ollama(request):
        body = await request.json()
        last, name = body["messages"][-1], body["tools"][0]["function"]["name"]
        calls = [{"function": {"name": name, "arguments": {"tag": "a"}}}] * (last["role"] == "user")
        message = {"content": "" if calls else last["content"], "tool_calls": calls}
        return web.json_response({"message": message, "prompt_eval_count": 3, "eval_count": 1})

    def echo(tag: str) -> str:
        return tag * 2

    [code], example = [code for code in BLOCKS.values() if "(Model)" in code], {}
    exec(code, example)
    app = web.Application()
    app.router.add_post("/api/chat", ollama)
    async with TestServer(app) as server:
        model = example["Ollama"]("m", str(server.make_url("")))
        async with SwarmTeam([Agent("a", model=model, tools=[echo])], processes=False) as team:
            result = await team.run("Go")
    assert (result.content, result.usage) == ("aa", Usage(6, 2))


async def test_the_claims_desk_serves_a_customer_and_forgets_them(cli, client):
    (cli.folder / "dent.png").write_bytes(photo := picture(side=700, mark=b"their-photo"))
    (cli.folder / "other.png").write_bytes(other := picture(2))
    script = cli.write("claims.py", BLOCKS["docs/privacy.md-0"])
    with ModelServer(lambda _: "We will refund it.") as server:
        env = {"OPENAI_BASE_URL": server.url}
        printed = cli.python(script, env=env).stdout
        cli.start("up", script, env=env)
        neighbours = {
            "attachments": [cli.folder / "other.png"],
            "labels": {"customer": "7"},
            "context": {"plan": "free"},
        }
        await client.run("claims", "My lamp is bent.", session_id="other", **neighbours)

    [task], system, asked = cli.json("tasks", "--label", "customer=42"), *server.requests[0]["messages"]
    assert "on the gold plan" in system["content"] and times_sent(photo, asked) == 1
    assert asked["content"][0]["text"] == task["message"] == "My door came dented. Refund it to [card]."
    assert task["cost"] > 0 and printed == f"We will refund it.\nThat cost ${task['cost']:.6f}.\n"
    theirs = ["their-photo", "dent.png", "came dented", "gold", '"42"', task["task_id"]]
    assert all([await copies_of(text, client) for text in theirs]) and not await copies_of("4111 1111", client)

    cli("session", "delete", "--label", "customer=42")

    assert [await copies_of(text, client) for text in theirs] == [{}] * len(theirs)
    asked, answered = await client.session("claims", "other").history()
    assert (asked.content, asked.attachments[0].data, answered.content) == (
        "My lamp is bent.",
        other,
        "We will refund it.",
    )


def test_the_manuals_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                    page.name,
                    anchor,
                )


def test_the_starter_answers_from_its_data(cli, model):
    cli("init")
    assert "nothing was written" in cli("init", status=2).stderr
    (cli.folder / "orders.sql").write_text((cli.folder / "orders.sql").read_text().replace("espresso machine", "piano"))
    cli.start("up", "helpdesk.py", "--serve", "shipping.py")
    for question, agent, answer in (
        ("Has my order 1042 been sent yet?", "orders", "(piano) is on its way"),
        ("My lamp broke. Is there a warranty?", "policies", "two-year warranty"),
        ("What does it cost to ship 3 kg to Japan?", "shipping", "€38.00"),
        ("Who wrote Moby-Dick?", None, "This team can help with"),
    ):
        [result] = cli.json("submit", "helpdesk", question)
        assert answer in result["content"] and [move["to_agent"] for move in result["transfers"]][:1] == [agent] * bool(
            agent
        )
    assert "(piano)" in cli("run", "assistant.py", "Where is 1042?", env=model).stdout
