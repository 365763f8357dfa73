"""Work for an agent that has left its team, by `remove_agent` or in a deploy.

While a worker still serves the agent, it finishes what it was given. Once none does, the task goes on without it, or
fails, at once.
"""

from teambus.core.calls import abandon_waits, close_calls
from teambus.core.decision import Decision, IsServed
from teambus.core.turns import stop_turns
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import ApprovalWait
from teambus_protocol.schema.results import TaskWarning
from teambus_protocol.schema.teams import Member, TeamSpec


def cut_stranded_turn(d: Decision) -> bool:
    """Ends one open turn that no worker will ever take, and says whether there was one."""
    for thread_id, turn in d.state.turns().items():
        if not _is_still_given_turns(d, thread_id, turn.queue) and not d.ask(IsServed(turn.queue)):
            stop_turns(d, [thread_id])
            give_up_calls(d, thread_id)
            return True
    return False


def agent_that_asked(d: Decision, thread_id: int) -> Member | None:
    """The agent whose calls have waited, if it can still run them. No other has its tools."""
    team, agent_id = d.team_of(thread_id), d.thread(thread_id).agent_id
    if team is None or (agent := team.anyone(agent_id)) is None:
        return None
    return agent if team.member(agent_id) or d.ask(IsServed(_queue_of(d, thread_id, agent))) else None


def give_up_calls(d: Decision, thread_id: int) -> None:
    """Closes the calls of an agent that has left, and warns of those that were to run."""
    for call in d.thread(thread_id).calls.values():
        if isinstance(call, ApprovalWait) and (call.verdict is None or call.verdict.approved):
            message = f"The tool {call.name} was not run, because {call.agent_name or 'its agent'} has left the team."
            d.record(c.Warned(d.task.id, TaskWarning("not_run", message)))
    abandon_waits(d, [thread_id])
    close_calls(d, thread_id, "its agent has left the team")


def _is_still_given_turns(d: Decision, thread_id: int, queue: str) -> bool:
    thread = d.thread(thread_id)
    team = _present_team(d.team, thread.assignment.path)
    if team and thread.assignment.part == "reasoner":
        return team.reasoning is not None
    agent = team.member(thread.agent_id) if team else None
    return agent is not None and _queue_of(d, thread_id, agent) == queue


def _present_team(top: TeamSpec, path: tuple[str, ...]) -> TeamSpec | None:
    """The team at that path, unless it or a team around it has been removed."""
    return top.at(path) if not path or top.member(path[0]) else None


def _queue_of(d: Decision, thread_id: int, agent: Member) -> str:
    return agent.queue if d.thread(thread_id).assignment.path else d.state.served_by(d.team, agent).queue
