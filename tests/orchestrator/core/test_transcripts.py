"""The pure core, by transcripts: each `>` line is an input, and the indented lines are the changes that it makes.

To write a new one, give the inputs, run with TEAMBUS_TEST_REWRITE=1, and read what comes out.
"""

import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from teambus.core.decide import decide
from teambus.core.decision import Close, Closed, Decision, Seen, Unanswered, Validate
from teambus.core.kinds import BUILT_IN
from teambus.core.state import State
from teambus_protocol.schema import changes as c, commands as do, turns as t
from teambus_protocol.schema.limits import Limits
from teambus_protocol.schema.messages import AssistantMessage, ToolCall, ToolMessage
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.teams import Member, PolicySpec, TeamSpec


class Driver:
    def __init__(self):
        self.state, self.now, self.records, self.accepted = State(), 0, {}, set()
        self.room = do.PRIORITIES

    def take(self, verb, *words):
        if verb == "down":  # Time passes with no coordinator to notice.
            self.now += int(words[0])
            return []
        cause, answers = self.read(verb, words), {}
        room = do.PRIORITIES if verb == "ticket" else self.room
        while True:
            try:
                decide(decision := Decision(self.team, BUILT_IN, "s", self.state, self.now, answers, room), cause)
                break
            except Unanswered as asked:
                answers[asked.question] = self.answer(asked.question)
        self.state = decision.state
        self.accepted |= {change.task.task_id for change in decision.changes if isinstance(change, c.TaskAccepted)}
        closed = [
            f"(closes the journal of turn {n})"
            for question in answers
            if isinstance(question, Close)
            for n in question.turns
        ]
        return closed + [describe(change) for change in decision.changes]

    def answer(self, question):
        match question:
            case Validate(text=text):
                return "bad" not in text
            case Seen(task_id):
                return task_id in self.accepted
            case Close(turns):
                return [Closed() for _ in turns]

    def read(self, verb, words):
        match verb, words:
            case "team", (kind, *names):
                self.team = TeamSpec("team", kind, tuple(Member(name, name, name) for name in names))
            case "limit", (name, value):
                self.team = replace(self.team, limits=Limits(**{name: int(value)}))
            case "policy", ():
                self.team = replace(self.team, policy=PolicySpec("No.", True, True, True))
            case "remove", (name,):
                kept = tuple(member for member in self.team.members if member.id != name)
                self.team = replace(self.team, members=kept, former=(self.team.member(name),))
            case "wait", (seconds,):
                self.now += int(seconds)
            case "room", priorities:
                self.room = priorities
            case "ticket", ():
                return do.Ticket(0)
            case "submit" | "submit_low" | "submit_nested", (id, *text):
                record, priority = (
                    self.records.setdefault(id, len(self.records) + 1),
                    "low" if "low" in verb else "normal",
                )
                return do.Submit(id, record, " ".join(text), priority=priority, nested="nested" in verb)
            case "turn", (number, *outcome):
                return report(int(number), *outcome)
            case "cancel", id:
                return do.Cancel(*id)
            case "switch", (name,):
                return do.Switch(name)
            case "back", ():
                return do.GoBack()
            case "approve", given_at:
                waiting = self.state.waits()
                return do.Decide(waiting[0].id if waiting else "gone", t.Verdict(True), *map(float, given_at))
            case _:
                raise ValueError(f"no such input: {verb} {words}")
        return None


def report(number, verb, *words):
    colleagues = [t.Colleague(word, word) for word in words]
    calls = tuple(ToolCall(f"{number}{word}", "tool") for word in words)
    steps = (t.ModelStep(AssistantMessage(calls=calls)),)
    match verb:
        case "answers":
            steps, outcome = (t.ModelStep(AssistantMessage(" ".join(words))),), t.Answered(" ".join(words))
        case "transfers":
            steps += (t.ToolStep(ToolMessage(calls[0].id, "tool", "ok"), transfer=words[0]),)
            outcome = t.Transferred(colleagues[0])
        case "delegates":
            outcome = t.Delegated(
                tuple(t.Delegation(call.id, (to,), "work") for call, to in zip(calls, colleagues, strict=True))
            )
        case "asks" | "asks_for_a_minute":
            outcome = t.Waiting(tuple(t.Awaited("approval", call, None if verb == "asks" else 60) for call in calls))
        case "fails":
            steps, outcome = (), t.Failed(Failure("model", "broken"))
    return t.Report(key="team.s", number=number, outcome=outcome, steps=steps)


def describe(change):
    match change:
        case c.TaskAccepted(task):
            detail = task.task_id
        case c.TaskHeld():
            detail = f"{change.task_id} {change.priority}"
        case c.TaskStarted() | c.ClockSet():
            detail = f"deadline {change.deadline:g}" + " paused" * (getattr(change, "paused_at", None) is not None)
        case c.TurnOpened(turn=turn):
            detail = f"{turn.number} {turn.agent_name}, may call the model {turn.allowance} times"
        case c.TurnEnded(number=number):
            detail = number
        case c.TransferMade() | c.AgentChanged():
            detail = f"{change.from_agent} -> {change.to_agent} {getattr(change, 'reason', '')}"
        case c.MessagesAdded(messages=messages):
            detail = " | ".join(message.content for message in messages if message.content)
        case c.ThreadOpened(assignment=assignment):
            detail = assignment.label
        case c.MemberReturned(response=response):
            detail = response.agent_name
        case c.TaskFinished(result):
            detail = f"{result.task_id} {result.status} {result.error.code if result.error else ''} {result.content}"
        case c.WaitEnded(verdict=verdict):
            detail = "expired" if verdict.expired else "approved"
        case c.Refused(message):
            detail = message
        case _:
            detail = ""
    return " ".join(f"{change.__struct_config__.tag} {detail}".split())


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("transcripts/*.txt")), ids=lambda path: path.stem)
def test_transcript(path):
    driver, lines = Driver(), []
    for line in path.read_text().splitlines():
        if not line.startswith(" "):
            lines.append(line)
        if line.startswith(">"):
            lines += [f"    {said}" for said in driver.take(*line.split()[1:])]
    if os.environ.get("TEAMBUS_TEST_REWRITE"):
        path.write_text("\n".join(lines) + "\n")
    assert lines == path.read_text().splitlines()
