"""The README's and the manual's code runs, and so does the starter."""

import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import teambus
import teambus.testing
from teambus import Agent, SwarmTeam, Usage
from tests.examples.reader import Reader, blocks_of
from tests.support.commands import ROOT
from tests.support.files import picture, times_sent
from tests.support.model_server import Calls, ModelServer
from tests.support.streams import copies_of

pytestmark = pytest.mark.system

DOCS = ROOT / "docs"
GUIDES = [ROOT / "README.md", DOCS / "tutorial.md", *sorted(DOCS.glob("how-to/*.md"))]
REFERENCE = [
    DOCS / f"reference/{topic}.md"
    for topic in ("teams", "sessions", "long-conversations", "models", "toolsets", "triggers")
]
PAGES = GUIDES + REFERENCE
SAID = {
    "README": ["Order 1042 left the depot this morning."],
    "tutorial": ["orders went on after a crash", "Order 2077 left the depot this morning.", "Call 4: triage asked"],
    "protect-customer-data": ["Deleted 1 session."],
    "serve-a-team-to-other-agents": ["It is "],
    "back-up-and-restore": ["Noted: first order", "this is a copy of a running store", "Noted: third order"],
    "check-a-change": ["1 task: 1 same, 0 different.", "1 passed"],
    "run-a-large-batch": ["2 done."],
    "serve-many-users": ["Order 1042 left the depot.", "Bob cannot read that.", "ann: 1 task", "(erased)"],
    "audit-and-screen-calls": ["****1111"],
    "run-a-nightly-report": ["30 2 * * * Europe/Berlin"],
    "follow-up-later": ["I will check on you.", "Ask the customer about the tooth.", "Cancelled."],
    "react-to-a-stream": ["order-1042 done Here you are."],
    "triggers": ["Heard: HELLO"],
    "retry-a-failed-task": ["Shipped to Ghent"],
    "search-documents": ["handbook/shop.md (Refunds)"],
}


def help_desk_model(request):
    if not (tools := {offered["function"]["name"] for offered in request.get("tools", ())}):
        return "Here you are."
    if (last := request["messages"][-1])["role"] == "tool":
        return last["content"].removeprefix("orders answered: ").splitlines()[0]
    order = int(re.findall(r"order (\d+)", str(request["messages"]))[-1])
    return Calls(("order_status", {"order_id": order}) if "order_status" in tools else ("transfer_to_orders", {}))


@pytest.fixture
def model():
    with ModelServer(help_desk_model) as server:
        yield {"TEAMBUS_MODEL": "m", "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "unused"}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_block_of_a_page_runs(page, cli, model):
    said = Reader(cli, model).follow(page)
    assert [line for line in SAID.get(page.stem, ()) if line not in said] == [], said


@pytest.mark.parametrize(
    "framework",
    [0, 1, 2],
    ids=["pydantic-ai", "openai-agents", "langgraph"],
)
def test_a_wrapped_agent_sees_the_conversation_and_reports_its_tokens(framework, cli):
    script = cli.write("poet.py", blocks_of(DOCS / "how-to/wrap-another-frameworks-agent.md")[framework][1])
    with ModelServer(lambda _: "Drip.") as server:
        env = {"TEAMBUS_MODEL": "m", "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "unused"}
        assert cli.python(script, env=env).stdout == "Drip.\nDrip.\n"
        [result] = cli.json("run", script, "More.", env=env)
    said = [(each["role"], each["content"]) for each in server.requests[1]["messages"]]
    assert said == [("user", "Write a line about rain."), ("assistant", "Drip."), ("user", "Now about snow.")]
    assert result["usage"]["input_tokens"] > 0 and result["usage"]["output_tokens"] > 0


def test_every_public_name_is_in_the_reference():
    listed = set(re.findall(r"`(\w+)`", (DOCS / "reference/api.md").read_text()))
    assert {*teambus.__all__, *teambus.testing.__all__} - listed == set()


def test_each_how_to_opens_with_code_and_is_in_the_index():
    for page in DOCS.glob("how-to/*.md"):
        assert page.read_text().splitlines()[2] == "```python" and page.name in (DOCS / "README.md").read_text()


async def test_the_manuals_own_model_drives_a_tool(bus):
    async def ollama(request):
        body = await request.json()
        last, name = body["messages"][-1], body["tools"][0]["function"]["name"]
        calls = [{"function": {"name": name, "arguments": {"tag": "a"}}}] * (last["role"] == "user")
        message = {"content": "" if calls else last["content"], "tool_calls": calls}
        return web.json_response({"message": message, "prompt_eval_count": 3, "eval_count": 1})

    def echo(tag: str) -> str:
        return tag * 2

    [(_, code)], example = blocks_of(DOCS / "how-to/add-a-model.md"), {}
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
    script = cli.write("claims.py", blocks_of(DOCS / "how-to/protect-customer-data.md")[0][1])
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
    for page in [ROOT / "README.md", *DOCS.rglob("*.md")]:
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
    assert "(piano)" in cli("run", "assistant.py", "Where is order 1042?", env=model).stdout
