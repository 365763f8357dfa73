"""A hub: a triage agent transfers each request to a worker, which transfers it back or answers."""

from teambus.core.kinds.base import Kind
from teambus.core.kinds.describe import examples, team_tool
from teambus_protocol.schema.results import Status
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_protocol.schema.turns import TeamTool

TRANSFER_BACK = "transfer_back_to_triage"
DESCRIPTION_CHARS = 1000  # Azure refuses a description of over 1,024.
_HOW_TO_TRIAGE = (
    "Transfer each new request to the colleague who suits it. When the conversation comes back to you, "
    "give the user the final answer."
)


class Hub(Kind):
    name = "hub"

    def routes(self, team: TeamSpec, agent_id: str) -> bool:
        return agent_id == team.default.id

    def tools(self, team: TeamSpec, agent_id: str) -> tuple[TeamTool, ...]:
        if self.routes(team, agent_id):
            return tuple(team_tool(f"transfer_to_{to.id}", _described(to), "transfer", [to]) for to in team.members[1:])
        # Told to call this when it is done, a small model talks of transferring instead of answering.
        about = "Use only if the request, or the rest of it, is not for you."
        return (team_tool(TRANSFER_BACK, about, "transfer", [team.default]),)

    def briefing(self, team: TeamSpec, agent_id: str) -> str:
        if not self.routes(team, agent_id):
            return ""
        roles = [f"- {worker.id}: {worker.role}" for worker in team.members[1:] if worker.role]
        return "\n".join([_HOW_TO_TRIAGE, *roles, *examples(team.members[1:], "transfer_to_")])

    def after_answer(self, team: TeamSpec, agent_id: str) -> Member | None:
        return None if team.workers_stay or team.relays or agent_id == team.default.id else team.default

    def transfer_tool(self, team: TeamSpec, to: Member) -> str:
        return TRANSFER_BACK

    def starts_over(self, team: TeamSpec, status: Status) -> bool:
        return not team.workers_stay and (team.relays or status != "done")


def _described(member: Member) -> str:
    """A small model routes far better when it is told what each member's tools do."""
    sentences = [f"Transfer to {member.name}", member.role, *member.all_tools().values()]
    described = " ".join(f"{sentence.rstrip('. ')}." for sentence in sentences if sentence.strip())
    return described[: max(DESCRIPTION_CHARS, len(member.name) + len(member.role) + 15)]
