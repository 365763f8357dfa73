"""The examples as a user runs them, with real processes and real tools. Only the model and the web are stand-ins."""

import os
import re
import sys
from pathlib import Path

import anyio
import pytest

from tests.support.model_server import Calls, ModelServer
from tests.worker.toolsets.sites import results_page, serving

EXAMPLES = Path(__file__).parents[2] / "examples"
BACK = Calls(("transfer_back_to_triage", {}))

# Python imports this in every process of the team, so no search can reach the real engine.
SITECUSTOMIZE = """
from ddgs.engines.duckduckgo import Duckduckgo
Duckduckgo.search_url = "http://127.0.0.1:{port}/"
"""


def scripted(**scripts):
    """Each agent's replies, in order. A function is given the tool result that its agent saw last."""

    def reply(body):
        system, last = body["messages"][0]["content"], body["messages"][-1]["content"]
        step = next((steps for name, steps in scripts.items() if f"Your name is {name}." in system)).pop(0)
        return step(last) if callable(step) else step

    return reply


def call(name, **arguments):
    return Calls((name, arguments))


def results(server):
    return {m["content"] for body in server.requests for m in body["messages"] if m["role"] == "tool"}


@pytest.fixture
async def run(tmp_path):
    async def search(request):
        query = (await request.post())["q"]
        return results_page([(f"About {query}", "https://example.com/peaks", "Everest 8849 m, Mont Blanc 4806 m")])

    async with serving(search) as port:
        (tmp_path / "site").mkdir()
        (tmp_path / "site/sitecustomize.py").write_text(SITECUSTOMIZE.format(port=port))
        env = {name: value for name, value in os.environ.items() if not name.startswith(("NATS_", "OPENAI_"))}
        env |= {"PYTHONPATH": str(tmp_path / "site"), "TEAMBUS_MODEL": "scripted", "OPENAI_API_KEY": "none"}

        async def run(example, server):
            command = [sys.executable, EXAMPLES / example]
            done = await anyio.run_process(
                command, cwd=tmp_path, env=env | {"OPENAI_BASE_URL": server.url}, check=False
            )
            assert done.returncode == 0, done.stderr.decode()
            assert server.rejections == []
            return done.stdout.decode()

        yield run


async def test_the_development_team_writes_a_file_and_runs_its_code(run, tmp_path):
    source = "def slug(title):\n    return '-'.join(title.lower().split())\n"
    script = scripted(
        lead=[*(call(f"transfer_to_{name}") for name in ("architect", "developer", "tester")), "slug.py works."],
        architect=["One function, slug(title)."],
        developer=[
            call("write_file", path="slug.py", content=source),
            call("run_python", code="from slug import slug; slug('First Try')"),
            BACK,
        ],
        tester=[call("run_python", code="import runpy; runpy.run_path('slug.py')['slug'](' Edge  Case ')"), BACK],
    )
    with ModelServer(script) as server:
        assert "slug.py works." in await run("development_team.py", server)
    assert (tmp_path / "workspace/slug.py").read_text() == source
    assert {"'first-try'", "'edge-case'"} <= results(server)


async def test_the_research_team_searches_calculates_and_saves_a_report(run, tmp_path):
    script = scripted(
        editor=[*(call(f"transfer_to_{name}") for name in ("reader", "analyst", "writer")), "See report.md."],
        reader=[call("search_web", query="peaks"), BACK],
        analyst=[call("run_python", code="round(8849 / 4806, 2)"), BACK],
        writer=[call("write_file", path="report.md", content="# Peaks\n"), BACK],
    )
    with ModelServer(script) as server:
        assert "See report.md." in await run("research_team.py", server)
    assert (tmp_path / "reports/report.md").read_text() == "# Peaks\n"
    assert {"About peaks\nhttps://example.com/peaks\nEverest 8849 m, Mont Blanc 4806 m", "1.84"} <= results(server)


async def test_what_the_searcher_finds_reaches_the_calculator_and_the_answer(run):
    def delegate(member, task):
        return call("transfer_task_to_member", member_id=member, task_description=task)

    def subtract(task):
        return call("run_python", code=" - ".join(re.findall(r"(\d+) m", task)))

    script = scripted(
        leader=[
            delegate("searcher", "Find both heights."),
            lambda found: delegate("calculator", f"Subtract: {found}"),
            lambda answer: f"The difference: {answer}",
        ],
        Searcher=[call("search_web", query="heights"), lambda found: found],
        Calculator=[subtract, lambda difference: f"{difference} metres"],
    )
    with ModelServer(script) as server:
        assert re.search(r"(?s)The difference: .*4043 metres", await run("search_and_calculate.py", server))
