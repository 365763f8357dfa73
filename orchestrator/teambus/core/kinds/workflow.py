"""A team whose leader is code."""

from teambus.core.kinds.base import Kind
from teambus.core.kinds.describe import team_tool
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.turns import TeamTool


class Workflow(Kind):
    name = "workflow"
    has_leader = led_by_code = True

    def tools(self, team: TeamSpec, agent_id: str) -> tuple[TeamTool, ...]:
        return (team_tool("call", "", "delegate", team.members[1:]),)
