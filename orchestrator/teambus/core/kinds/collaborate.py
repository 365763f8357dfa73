"""A leader gives all members the same task, for as many rounds as it takes, and writes the answer."""

from teambus.core.kinds.describe import team_tool
from teambus.core.kinds.leader import TASK, Led
from teambus_protocol.schema.teams import Member
from teambus_protocol.schema.turns import TeamTool


class Collaborate(Led):
    name = "collaborate"
    shares_rounds = True
    shows_examples = False
    how_to_lead = (
        "Give the task to all the members at once. If their answers fall short, run another round, in which each "
        "sees what the others said. Then write the final answer yourself."
    )

    def delegation_tool(self, members: tuple[Member, ...]) -> TeamTool:
        about = "Give all members a task, and get their answers."
        return team_tool("run_member_agents", about, "collaborate", members, TASK)
