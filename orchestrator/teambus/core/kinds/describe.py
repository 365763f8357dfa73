"""Telling a model who its colleagues are, in words and as tools."""

from collections.abc import Iterable, Sequence
from typing import Any

from teambus_protocol.schema.messages import Json, ToolSpec
from teambus_protocol.schema.teams import Colleague, Member
from teambus_protocol.schema.text import one_line
from teambus_protocol.schema.turns import TeamTool

EXAMPLES_SHOWN = 3


def team_tool(
    name: str, about: str, effect: Any, members: Iterable[Member] = (), properties: Json | None = None, reply: str = ""
) -> TeamTool:
    required = [key for key in properties or () if key != "expected_output"]
    parameters = {"type": "object", "properties": properties or {}, "required": required}
    return TeamTool(ToolSpec(name, about, parameters), effect, colleagues(members), reply)


def examples(members: Sequence[Member], prefix: str = "") -> list[str]:
    """A few for each member, mixed, so that no member's come last."""
    known = [(member, member.all_examples()) for member in members]
    lines = [
        f'"{one_line(examples[rank], 200)}" -> {prefix}{member.id}'
        for rank in range(EXAMPLES_SHOWN)
        for member, examples in known
        if rank < len(examples)
    ]
    return ["Examples:", *lines] if lines else []


def roster(members: Iterable[Member], *, tools: bool, described: bool = False) -> str:
    lines = ["The members:"]
    for member in members:
        name = f" ({member.name})" if member.name != member.id else ""
        lines.append(f"- {member.id}{name}" + (member.role and f": {member.role}"))
        if tools and (found := member.all_tools()):
            listed = (f"{name} ({about})" if described and about else name for name, about in found.items())
            lines.append(f"  Tools: {', '.join(listed)}")
    return "\n".join(lines)


def colleagues(members: Iterable[Member]) -> tuple[Colleague, ...]:
    return tuple(Colleague(member.id, member.name, member.role, member.service_id) for member in members)
