"""A leader gives members tasks of their own, and writes the answer."""

from teambus.core.kinds.base import labelled
from teambus.core.kinds.describe import team_tool
from teambus.core.kinds.leader import TASK, Led, member_choice
from teambus_protocol.schema.messages import MAX_SHOWN_CHARS
from teambus_protocol.schema.results import MemberResponse
from teambus_protocol.schema.teams import Member
from teambus_protocol.schema.text import cut
from teambus_protocol.schema.turns import TeamTool


class Coordinate(Led):
    name = "coordinate"
    how_to_lead = (
        "Give the members the tasks that the request needs. A member sees only the task that you write, so include "
        "all that it needs. Tasks given together run at once. When you have enough, write the final answer yourself."
    )

    def delegation_tool(self, members: tuple[Member, ...]) -> TeamTool:
        about = "Give one member a task, and get its answer."
        return team_tool("transfer_task_to_member", about, "delegate", members, member_choice(members) | TASK)

    def after_members(self, answers: list[MemberResponse]) -> str:
        return labelled(answers) if answers[0].error else cut(answers[0].content, MAX_SHOWN_CHARS)
