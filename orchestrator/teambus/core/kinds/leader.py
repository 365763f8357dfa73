"""What the kinds of team that have a leader share."""

from abc import ABC, abstractmethod

from teambus.core.kinds.base import Kind
from teambus.core.kinds.describe import examples, roster, team_tool
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_protocol.schema.turns import TeamTool

TEXT: Json = {"type": "string"}
TASK: Json = {
    "task_description": {**TEXT, "description": "What to do, with all that is needed to do it."},
    "expected_output": {**TEXT, "description": "What the answer should look like."},
}


class Led(Kind, ABC):
    has_leader = True
    how_to_lead: str
    shows_examples = True

    @abstractmethod
    def delegation_tool(self, members: tuple[Member, ...]) -> TeamTool: ...

    def routes(self, team: TeamSpec, agent_id: str) -> bool:
        return agent_id == team.default.id

    def tools(self, team: TeamSpec, agent_id: str) -> tuple[TeamTool, ...]:
        if not self.routes(team, agent_id):  # Someone has switched the session to a member.
            return ()
        tools = [self.delegation_tool(team.members[1:])]
        if team.sharing.brief:
            about = "Replace the shared context, which every member is shown with its tasks."
            reply = "The shared context is set."
            tools.append(team_tool("set_shared_context", about, "brief", [], {"state": TEXT}, reply))
        if team.sharing.information_tool:
            reply = roster(team.members[1:], tools=True, described=True)
            about = "Get each member's role and tools."
            tools.append(team_tool("get_member_information", about, "inform", reply=reply))
        return tuple(tools)

    def briefing(self, team: TeamSpec, agent_id: str) -> str:
        if not self.routes(team, agent_id):
            return ""
        parts = [f"You lead a team. {self.how_to_lead}", roster(team.members[1:], tools=team.sharing.member_tools)]
        return "\n\n".join(filter(None, [*parts, "\n".join(examples(team.members[1:])) * self.shows_examples]))


def member_choice(members: tuple[Member, ...]) -> Json:
    return {"member_id": {**TEXT, "enum": [member.id for member in members]}}
