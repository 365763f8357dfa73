"""A leader forwards the request to one member, whose answer is final."""

from teambus.core.kinds.describe import team_tool
from teambus.core.kinds.leader import Led, member_choice
from teambus_protocol.schema.teams import Member
from teambus_protocol.schema.turns import TeamTool


class Route(Led):
    name = "route"
    forwards = True
    how_to_lead = "Forward the request to the one member who suits it best. That member answers the user directly."

    def delegation_tool(self, members: tuple[Member, ...]) -> TeamTool:
        about = "Forward the user's request to one member."
        return team_tool("forward_task_to_member", about, "forward", members, member_choice(members))
