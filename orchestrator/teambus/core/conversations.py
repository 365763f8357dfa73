"""What a member remembers of earlier delegations.

Every thread belongs to a conversation, and sees only that one's past. A leader's members share their leader's, which at
the top is the session's. A workflow's call begins another: one that has a name and lasts with the session, or else a
passing one, for that call alone.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from teambus_protocol.schema.calls import Delegation
from teambus_protocol.schema.changes import Assignment
from teambus_protocol.schema.commands import Interaction, Memory
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import (
    AssistantMessage,
    Message,
    ToolMessage,
    UserMessage,
    split_tasks,
)
from teambus_protocol.schema.teams import Member, Path
from teambus_protocol.schema.text import cut, json_text, one_line

KEPT_OF_EACH_CONVERSATION = 20
KEPT_IN_ALL = 1000
_PASSING = "#"
_WORK_CHARS = 16_000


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


def said_in_task(messages: Sequence[Message]) -> list[UserMessage]:
    """The request of a thread's current task, and the messages that have joined it."""
    return [message for message in split_tasks(messages)[-1] if isinstance(message, UserMessage)]


def work_so_far(messages: Sequence[Message]) -> str:
    """What stands for the answer to a request that was stopped. Results give way, so that every call is named."""
    task = split_tasks(messages)[-1]
    share = min(max(_WORK_CHARS // len(task), 60), 2000)
    lines = ["(The work on that was stopped. This much is done, and must not be done again.)"]
    arguments: dict[str, str] = {}
    for message in task:
        if isinstance(message, AssistantMessage):
            arguments |= {call.id: one_line(json_text(call.arguments), 300) for call in message.calls}
            lines += [f"{message.agent_name} said: {one_line(message.content, share)}"] if message.content else []
        elif isinstance(message, ToolMessage) and not (message.transfer or message.kind == "not_run"):
            result = one_line(message.content, share)
            lines.append(f"{message.name} was used with {arguments.get(message.call_id, '{}')} and gave: {result}")
    return "\n".join(lines)


def forwarded_with(leader: Sequence[Message], request: UserMessage, to_name: str) -> tuple[Message, ...]:
    """What a member is given when a request is passed on as it stands.

    A message that joined its task after work had begun means little by itself. A model is also shown what came before.
    """
    said = said_in_task(leader)
    earlier = said[: max(number for number, each in enumerate(said) if not each.amends)]
    if not earlier:
        return (request,)
    stopped = AssistantMessage(work_so_far(leader), agent_name=to_name)
    return UserMessage("\n\n".join(each.content for each in earlier)), stopped, replace(request, continues=True)


def past_key(work: Assignment, leader: Assignment) -> str:
    """The key of the past that `past_for` gives the end of."""
    return _key(work.conversation, leader.path, "" if work.step else work.member_id)


def _key(conversation: str, path: Path, member_id: str) -> str:
    return f"{conversation}/{digest(*path, member_id, length=8)}"


def with_interaction(memory: Memory, interaction: Interaction) -> Memory:
    """The memory has only the beginnings of the latest. The session's archive has them all, and whole."""
    interaction = replace(interaction, request=cut(interaction.request, 2000), content=cut(interaction.content, 8000))
    kept, counts = list[Interaction](), Counter[str]()
    for each in (interaction, *reversed(memory.interactions)):
        counts[each.conversation] += 1
        if counts[each.conversation] <= KEPT_OF_EACH_CONVERSATION:
            kept.append(each)
    return replace(memory, interactions=tuple(reversed(kept[:KEPT_IN_ALL])))


def pasts_of(interaction: Interaction) -> tuple[str, ...]:
    """That of its member and, where a workflow may have made the call, that of the whole conversation."""
    members = (interaction.member_id, "") if interaction.conversation else (interaction.member_id,)
    return tuple(_key(interaction.conversation, interaction.path, member_id) for member_id in members)


def without_passing(memory: Memory) -> Memory:
    if not (memory.interactions or memory.briefs):
        return memory
    interactions = tuple(each for each in memory.interactions if not is_passing(each.conversation))
    briefs = {path: brief for path, brief in memory.briefs.items() if not is_passing(path.rpartition("/")[2])}
    summaries = {key: by_agent for key, by_agent in memory.summaries.items() if not is_passing(key)}
    return replace(memory, interactions=interactions, briefs=briefs, summaries=summaries)
