"""What a member remembers of earlier delegations.

Every thread belongs to a conversation, and sees only that one's past. A leader's members share their leader's, which at
the top is the session's. A workflow's call begins another: one that has a name and lasts with the session, or else a
passing one, for that call alone.
"""

from collections import Counter

from msgspec.structs import replace

from teambus_protocol.schema.calls import Delegation
from teambus_protocol.schema.changes import Assignment
from teambus_protocol.schema.commands import Interaction, Memory
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import AssistantMessage, Message, UserMessage
from teambus_protocol.schema.teams import Member, Path

KEPT_OF_EACH_CONVERSATION = 20
KEPT_IN_ALL = 1000
_PASSING = "#"


def conversation_for(delegation: Delegation, leader: Assignment) -> str:
    if not delegation.is_step:
        return leader.conversation
    if delegation.conversation is None:
        return _PASSING + digest(leader.conversation, *leader.path, delegation.call_id, length=16)
    mark = _PASSING if is_passing(leader.conversation) else ""
    return mark + digest(leader.conversation, *leader.path, "named", delegation.conversation, length=16)


def is_passing(conversation: str) -> bool:
    return conversation.startswith(_PASSING)


def brief_path(work: Assignment) -> Path:
    """Where the shared context of a thread's team is kept."""
    return (*work.path, work.conversation) if work.conversation else work.path


def past_for(member: Member, work: Assignment, leader: Assignment, memory: Memory) -> list[Message]:
    """A leader's member remembers its own delegations. A workflow's is shown its conversation, whoever spoke in it."""
    past: list[Message] = []
    own_name = (member.team.default if member.team else member).name
    for earlier in memory.interactions:
        is_own = earlier.member_id == member.id
        if (earlier.path, earlier.conversation) == (leader.path, work.conversation) and (is_own or work.step):
            answer = AssistantMessage(earlier.content, agent_name=own_name if is_own else earlier.agent_name)
            past += UserMessage(earlier.request), answer
    return past


def with_interaction(memory: Memory, interaction: Interaction) -> Memory:
    kept, counts = list[Interaction](), Counter[str]()
    for each in (interaction, *reversed(memory.interactions)):
        counts[each.conversation] += 1
        if counts[each.conversation] <= KEPT_OF_EACH_CONVERSATION:
            kept.append(each)
    return replace(memory, interactions=tuple(reversed(kept[:KEPT_IN_ALL])))


def without_passing(memory: Memory) -> Memory:
    if not (memory.interactions or memory.briefs):
        return memory
    interactions = tuple(each for each in memory.interactions if not is_passing(each.conversation))
    briefs = {path: brief for path, brief in memory.briefs.items() if not is_passing(path.rpartition("/")[2])}
    return replace(memory, interactions=interactions, briefs=briefs)
