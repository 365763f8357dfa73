"""What a type checker makes of users' code."""

import re
import subprocess
import sys

import pytest

from tests.examples.reader import blocks_of
from tests.examples.test_manual import PAGES

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

TYPED = """
from dataclasses import dataclass
from typing import assert_type

from teambus import Agent, Client, SwarmCenterTeam, Team

@dataclass
class Order:
    id: int

async def main(client: Client) -> None:
    agent = Agent("a", output_type=Order)
    assert_type((await agent.run("")).output, Order)
    assert_type((await Team([agent], output_type=Order).run("")).output, Order)
    assert_type((await SwarmCenterTeam(agent, [], output_type=list[Order]).run("")).output, list[Order])
    assert_type((await client.run("t", "", output_type=Order)).output, Order)
    assert_type((await client.task("t").result(output_type=Order)).output, Order)
    async for event in client.stream("t", ""):
        print(event.type == "tool_call")
        print(event.type == "tool_cal")  # type: ignore[comparison-overlap]
"""


def test_the_manuals_examples_pass_mypy_which_knows_outputs_and_event_types(tmp_path):
    files = {"typed.py": TYPED}
    for page in PAGES:
        for number, (language, code) in enumerate(blocks_of(page)):
            named = re.match(r"# (\w+\.py)\n", code)
            name = named[1] if named and named[1] not in files else f"{page.stem.replace('-', '_')}_{number}.py"
            files |= {name: code} if language == "python" else {}
    for name, code in files.items():
        (tmp_path / name).write_text(code)
    options = ["--check-untyped-defs", "--strict-equality", "--warn-unused-ignores"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, *files], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
