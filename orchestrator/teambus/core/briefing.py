"""Writing a turn: all that its agent is told of the conversation and the team."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from teambus.core.archive import earlier_tasks
from teambus.core.budget import caps, least, own_limits, quotas
from teambus.core.conversations import brief_path
from teambus.core.history import excerpts_of
from teambus.core.kinds.base import Kind
from teambus.core.kinds.describe import colleagues, roster
from teambus.core.state import ROOT, State, Task, Thread, lineage, teams_around
from teambus_protocol.schema import wording
from teambus_protocol.schema.ids import is_member_queue, session_key
from teambus_protocol.schema.messages import AssistantMessage, Excerpt, Message, UserMessage
from teambus_protocol.schema.teams import LEADER, Member, TeamSpec
from teambus_protocol.schema.text import cut
from teambus_protocol.schema.turns import RoutingHints, Turn

SHARED_CHARS = 16_000


def turn_for(
    top: TeamSpec, kinds: Mapping[str, Kind], session_id: str, state: State, thread_id: int, seq: int, coordinator: str
) -> Turn:
    task = state.task
    assert task
    thread = task.threads[thread_id]
    assert thread.turn
    work, team = thread.assignment, top.at(thread.assignment.path) or top
    in_team, agent_id = work.part == "team", thread.agent_id
    kind = kinds[team.kind] if in_team else Kind()  # An agent that works alone is told nothing of its team.
    routes, answers = kind.routes(team, agent_id), not kind.after_answer(team, agent_id)
    typed_by = top.at(work.typed_by) if work.typed_by is not None and answers else None

    briefing = [kind.briefing(team, agent_id), *(_leaders_notes(team, state, thread) if routes else ())]
    if work.parent is not None and work.part != "reasoner":
        briefing += _members_part(top, kinds, state, task.threads[work.parent], work.member_id)
    if typed_by and typed_by.output_schema:
        briefing.append(wording.answer_format(typed_by.output_schema))
    keys = thread.turn.context_keys
    opening: tuple[Message, ...] = ()
    history = thread.excerpts if kind.led_by_code else conversation_of(state, thread_id)
    if thread_id != ROOT:
        opening = thread.messages[: history[0].stop - history[0].start]
        history = history[1:]
    has_past = top.limits.history > 0 and not kind.led_by_code and work.part != "reasoner"
    tokens = next((int(limit) for _, limit in own_limits(top, task, thread_id, "history_tokens")), None)
    return Turn(
        team=top.name,
        session_id=session_id,
        session_key=state.incarnation(session_key(top.name, session_id)),
        task_id=task.id,
        record=task.record,
        number=thread.turn.number,
        seq=seq,
        agent_name=thread.turn.agent_name,
        teams=teams_around(task.threads, thread_id),
        thread=thread_id,
        opening=opening,
        history=history,
        earlier=earlier_tasks(state, thread_id, tokens) if has_past else None,
        results=thread.results,
        messages=thread.correction,
        briefing="\n\n".join(filter(None, briefing)),
        team_tools=kind.tools(team, agent_id),
        transfer_targets=colleagues(team.members) if in_team and not kind.has_leader else (),
        former=tuple(member.id for member in team.former),
        calls=thread.calls,
        origin=task.origin,
        place=_place(task, thread_id),
        context={key: value for key, value in state.memory.context.items() if keys is None or key in keys},
        options=task.options if keys is None else replace(task.options, labels={}),
        routes=routes,
        routing_hints={member.id: _routing_hints(member) for member in team.members[1:]} if routes else {},
        must_route=routes and team.strict_routing and not thread.turns_taken,
        # Text that the coordinator has yet to check is not shown, and a plan is not for the user.
        streams=not (task.guarded or typed_by or work.part == "reasoner"),
        guarded=task.guarded,
        final=work.final and answers,
        calls_made=state.memory.calls_by_queue.get(thread.turn.queue, 0),
        has_called=_has_called(task, thread, thread.turn.agent_name),
        repeats=least(top, task, thread_id, "repeats"),
        allowance=thread.turn.allowance,
        caps=caps(top, task, thread_id),
        quotas=quotas(top, task, thread_id),
        hooks=top.hooks_at(work.path) if is_member_queue(thread.turn.queue) else (),
        known_texts=state.known_texts,
        attempts=least(top, task, thread_id, "attempts") or top.limits.attempts,
        deadline=thread.turn.deadline,
        coordinator=coordinator,
    )


def conversation_of(state: State, thread_id: int) -> tuple[Excerpt, ...]:
    return excerpts_of(state.history if thread_id == ROOT else ()) + state.threads()[thread_id].excerpts


def reasoning_prompt(
    team: TeamSpec, history: list[Message], request: str, thoughts: tuple[str, ...]
) -> tuple[Message, ...]:
    assert team.reasoning
    history = [m for m in history if not (isinstance(m, UserMessage) and m.unanswered == "cancelled")]
    said = [m for m in history if isinstance(m, UserMessage) or (isinstance(m, AssistantMessage) and not m.calls)][-6:]
    step = len(thoughts) + 1
    parts = [
        f"Plan how this team should handle a request. Do not answer it.\n{roster(team.members[1:], tools=True)}",
        "The conversation so far:\n" + "\n".join(f"{m.role}: {cut(m.content, 1000)}" for m in said) if said else "",
        f"The request:\n{request}",
        f"Your steps so far:\n{_numbered(thoughts)}" if thoughts else "",
        f"Write step {step} of at most {team.reasoning.max_steps}, and only that step."
        + (" If it completes the plan, end with the word DONE." if step >= team.reasoning.min_steps else ""),
    ]
    return (UserMessage("\n\n".join(filter(None, parts))),)


def _place(task: Task, thread_id: int) -> str:
    works = [task.threads[above].assignment for above in lineage(task.threads, thread_id) if above != ROOT]
    return "/".join(f"{work.call_id}.{work.member_id}" for work in works)


def _has_called(task: Task, thread: Thread, name: str) -> bool:
    """Usage is counted by name, and every leader has the same one, so a leader's own thread must tell."""
    is_leader = thread.assignment.part == "team" and name == LEADER
    return bool(thread.turns_taken) if is_leader else name in task.usage


def _routing_hints(member: Member) -> RoutingHints:
    return RoutingHints(member.all_examples(), tuple(filter(None, member.all_tools().values())))


def _leaders_notes(team: TeamSpec, state: State, thread: Thread) -> Iterator[str]:
    if team.sharing.brief:
        brief = state.memory.briefs.get("/".join(brief_path(thread.assignment))) or "(empty)"
        yield f"Keep what the members should know in the shared context, with set_shared_context. It is now:\n{brief}"
    if thread.thoughts:
        yield f"Your plan, which is not for the user to see:\n{_numbered(thread.thoughts)}"


def _members_part(top: TeamSpec, kinds: Mapping[str, Kind], state: State, leader: Thread, member_id: str) -> list[str]:
    path, parts = leader.assignment.path, []
    if (team := top.at(path)) is None:
        return []
    if team.sharing.brief and (brief := state.memory.briefs.get("/".join(brief_path(leader.assignment)))):
        parts.append(f"Shared context from your team's leader:\n{brief}")
    task_id = state.task.id if state.task else ""
    shared: list[str] = []
    for earlier in reversed(state.memory.interactions):
        earlier_round = kinds[team.kind].shares_rounds and earlier.task_id == task_id
        is_peers = (earlier.path, earlier.conversation) == (path, leader.assignment.conversation)
        if is_peers and earlier.member_id != member_id and (team.sharing.interactions or earlier_round):
            name = earlier.agent_name
            shared.append(f"{name} was asked: {earlier.request}\n{name} answered: {earlier.content}")
    if shared:
        shared = shared[: max(len(team.members), 8)]
        share = SHARED_CHARS // len(shared)
        parts.append("What other members have done:\n\n" + "\n\n".join(cut(text, share) for text in reversed(shared)))
    return parts


def _numbered(thoughts: tuple[str, ...]) -> str:
    return "\n".join(f"{number}. {thought}" for number, thought in enumerate(thoughts, 1))
