"""A replay on the real small model finds the tasks that a misleading role sends to the wrong desk."""

import pytest

from benchmarks.answers.desks import FRONT_DESK, ORGANISATIONS, QUESTIONS
from teambus import Agent, SwarmCenterTeam
from tests.orchestrator.replay.test_replay import replayed

pytestmark = [pytest.mark.llm, pytest.mark.timeout(1800)]


def help_desk(model, roles):
    desks = [*ORGANISATIONS["shop"], *ORGANISATIONS["office"]]
    agents = [Agent(d.name, d.instructions, role=roles.get(d.name, d.role), model=model, tools=[d.tool]) for d in desks]
    triage = Agent("triage", FRONT_DESK, model=model)
    return SwarmCenterTeam(triage, agents, name="desks", after_worker="relay", processes=False)


async def test_the_rows_name_the_tasks_that_a_misleading_role_misroutes(llm, bus):
    questions = [each for each in QUESTIONS if each.organisation in ("shop", "office")]
    async with help_desk(llm, {}) as team:
        for question in questions:
            await team.run(question.text)
    rows = await replayed(
        help_desk(llm, {"it": "Answers all questions about invoices, bills and orders"}), recorded=False
    )
    for row in rows:
        print(row.verdict, row.message, row.before.route, row.after.route, row.differences)
    misrouted = [row for row in rows if row.after.route != row.before.route]
    assert len(rows) == 30 and misrouted and all(row.verdict == "different" for row in misrouted)
