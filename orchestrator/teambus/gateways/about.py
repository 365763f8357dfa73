"""What outside callers are told of a team. Never its agents' instructions."""

from teambus_protocol.schema.teams import Member, TeamSpec


def specialists(team: TeamSpec) -> tuple[Member, ...]:
    return (team.members[1:] if team.has_leader or team.kind == "hub" else ()) or team.members


def description_of(team: TeamSpec) -> str:
    return team.role or f"A team of: {', '.join(member.name for member in specialists(team))}."
