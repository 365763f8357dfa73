"""What a kind of team decides. The defaults are those of a team that decides nothing."""

from teambus_protocol.schema.messages import MAX_SHOWN_CHARS
from teambus_protocol.schema.results import MemberResponse, Status
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_protocol.schema.text import cut
from teambus_protocol.schema.turns import TeamTool


class Kind:
    """It holds no state. `agent_id` is the member whose turn it is."""

    name = ""
    has_leader = False
    """The first member delegates to the others. Without one, members transfer the conversation to each other."""
    led_by_code = False
    """The leader is a workflow. It makes no model call, and may go on while some of its members still work."""
    forwards = False
    """A member's answer to a delegation is the team's answer."""
    shares_rounds = False
    """Members are shown what the others have answered in this task."""

    def routes(self, team: TeamSpec, agent_id: str) -> bool:
        """Whether this is the agent that passes requests on."""
        return False

    def tools(self, team: TeamSpec, agent_id: str) -> tuple[TeamTool, ...]:
        return ()

    def briefing(self, team: TeamSpec, agent_id: str) -> str:
        """What the team adds to the agent's instructions."""
        return ""

    def after_answer(self, team: TeamSpec, agent_id: str) -> Member | None:
        """Who gets the conversation when this agent has answered. None makes its answer the team's."""
        return None

    def transfer_tool(self, team: TeamSpec, to: Member) -> str:
        """The name under which such a transfer is stored."""
        return f"transfer_to_{to.id}"

    def after_members(self, answers: list[MemberResponse]) -> str:
        """What a leader is told when the members that one of its calls went to have answered or failed."""
        return labelled(answers)

    def starts_over(self, team: TeamSpec, status: Status) -> bool:
        """Whether the task after one that ended so begins with the first member, and not with the last speaker."""
        return False


def labelled(answers: list[MemberResponse]) -> str:
    share = MAX_SHOWN_CHARS // len(answers)
    return "\n\n".join(
        f"{answer.agent_name} FAILED ({answer.error.code}): {cut(answer.error.message, share)}"
        if answer.error
        else f"{answer.agent_name} answered:\n{cut(answer.content, share)}"
        for answer in answers
    )
