"""A replay on the real small model finds the tasks that a misleading role sends to the wrong desk."""

import pytest

from benchmarks.answers.desks import FRONT_DESK, ORGANISATIONS, QUESTIONS
from teambus import Agent, SwarmCenterTeam
from tests.orchestrator.replay.test_replay import replayed

pytestmark = [pytest.mark.llm, pytest.mark.timeout(1800)]


def help_desk(model, roles):
    """The desks are numbered. Given a name such as "billing", this model goes by that, whatever the role says."""
    desks = [*ORGANISATIONS["shop"], *ORGANISATIONS["office"]]
    agents = [
        Agent(f"desk{number}", each.instructions, role=roles.get(each.name, each.role), model=model, tools=[each.tool])
        for number, each in enumerate(desks, 1)
    ]
    triage = Agent("triage", FRONT_DESK, model=model)
    return SwarmCenterTeam(triage, agents, name="desks", after_worker="relay", processes=False)


async def test_the_rows_name_the_tasks_that_a_misleading_role_misroutes(llm, bus):
    questions = [each for each in QUESTIONS if each.organisation in ("shop", "office")]
    async with help_desk(llm, {}) as team:
        for question in questions:
            await team.run(question.text)
    misleading = {"billing": "Handles parking permits"}
    rows = await replayed(help_desk(llm, misleading), recorded=False)
    for row in rows:
        print(row.verdict, row.message, row.differences)
    misrouted = [row for row in rows if row.after.route != row.before.route]
    assert len(rows) == 30 and misrouted and all(row.verdict == "different" for row in misrouted)
    assert any(row.before.route == ["triage -> desk2"] for row in misrouted)
    async with help_desk(llm, misleading) as team:
        live = [(await team.run(row.message)).transfers for row in misrouted]
    routes = [[f"{each.from_agent} -> {each.to_agent}" for each in transfers] for transfers in live]
    confirmed = sum(route != row.before.route for route, row in zip(routes, misrouted, strict=True))
    print(f"{confirmed} of the {len(misrouted)} change their route when the new code runs for real")
    assert confirmed > len(misrouted) / 2
