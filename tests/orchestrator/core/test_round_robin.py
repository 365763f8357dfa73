"""A new kind of team takes this one file, and no change to teambus."""

from teambus import Agent, SwarmTeam
from teambus.core.kinds import Kind
from teambus.testing import ScriptedModel


class RoundRobin(Kind):
    """Each member answers in its turn, and the last one's answer is the team's."""

    name = "round_robin"

    def briefing(self, team, agent_id):
        return f"You speak in this order: {', '.join(member.id for member in team.members)}."

    def after_answer(self, team, agent_id):
        following = [member.id for member in team.members].index(agent_id) + 1
        return team.members[following] if following < len(team.members) else None

    def starts_over(self, team, status):
        return True


class RoundRobinTeam(SwarmTeam):
    _kind = RoundRobin()


def add_my_name(request):
    assert "in this order: ann, bo, cy." in request.system
    return f"{[m.content for m in request.messages if m.role != 'tool' and m.content][-1]} {request.agent_name}"


async def test_each_member_answers_in_turn_in_every_task(bus):
    async with RoundRobinTeam([Agent(name, model=ScriptedModel(add_my_name)) for name in ("ann", "bo", "cy")]) as team:
        for message in ("one", "two"):
            result = await team.run(message, session_id="s")
            assert (result.content, result.agent_name) == (f"{message} ann bo cy", "cy")
            assert [(each.from_agent, each.to_agent) for each in result.transfers] == [("ann", "bo"), ("bo", "cy")]
