"""The pure core, by transcripts: each `>` line is an input, and the indented lines are the changes that it makes.

To write a new one, give the inputs, run with TEAMBUS_TEST_REWRITE=1, and read what comes out.
"""

import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from teambus.client.retry import retry_of
from teambus.core.decide import decide
from teambus.core.decision import Close, Closed, Decision, Halt, IsServed, Reread, Room, Seen, Unanswered, Validate
from teambus.core.fold import apply
from teambus.core.kinds import BUILT_IN
from teambus.core.state import State
from teambus_protocol.schema import changes as c, commands as do, turns as t
from teambus_protocol.schema.calls import ANSWER, ApprovalWait, CodeCall, Delegation, QuestionWait, TimerWait, Verdict
from teambus_protocol.schema.limits import Limits
from teambus_protocol.schema.messages import AssistantMessage, ToolCall, ToolMessage
from teambus_protocol.schema.options import PRIORITIES, TaskOptions
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.steps import FunctionStep, ModelStep, ToolStep
from teambus_protocol.schema.teams import Colleague, Member, PolicySpec, TeamSpec


class SomeRoom(Room):
    def __init__(self, priorities, full):
        self._priorities, self._full = priorities, full

    def to_start(self, queue, priority):
        return priority in self._priorities

    def full_queues(self, priority):
        return self._full


class Driver:
    def __init__(self):
        self.state, self.now, self.log, self.submitted, self.accepted = State(), 0, [], {}, set()
        self.full = ()
        self.room, self.records, self.journals, self.unserved = PRIORITIES, {}, {}, set()

    def take(self, verb, *words):
        if verb == "down":  # Time passes with no coordinator to notice.
            self.now += int(words[0])
            return []
        cause, answers = self.read(verb, words), {}
        room = Room() if verb == "ticket" else SomeRoom(self.room, self.full)
        while True:
            try:
                decide(decision := Decision(self.team, BUILT_IN, "s", self.state, self.now, answers, room), cause)
                break
            except Unanswered as asked:
                answers[asked.question] = self.answer(asked.question)
        closed = (number for question in answers if isinstance(question, Close) for number in question.turns)
        said = [f"(closes the journal of turn {number})" for number in closed]
        entry = c.Entry(team="team", session_id="s", at=self.now, writer="w", changes=tuple(decision.changes))
        self.log.append((seq := len(self.log) + 1, entry))
        for position, change in enumerate(entry.changes):
            self.state = apply(self.state, change, seq, position)
            said.append(describe(change, self.state))
        self.accepted |= {change.task.task_id for change in entry.changes if isinstance(change, c.TaskAccepted)}
        return said

    def answer(self, question):
        match question:
            case Validate(text=text):
                return "bad" not in text
            case Seen(task_id):
                return task_id in self.accepted
            case Close(turns):
                return [self.journals.get(number, Closed()) for number in turns]
            case Halt(turns):
                return [number for number in turns if number not in self.journals]
            case IsServed(queue):
                return queue not in self.unserved
            case Reread():
                return self.log

    def record_of(self, task_id):
        return self.records.setdefault(task_id, len(self.records) + 1)

    def read(self, verb, words):
        match verb, words:
            case "team", (kind, *names):
                self.team = team_of(kind, names)
            case "nest", (name, kind, *names):
                nested = Member(name, name, team=team_of(kind, names))
                self.team = replace(self.team, members=(*self.team.members, nested))
            case "limit", (name, value):
                self.team = replace(self.team, limits=Limits(**{name: int(value)}))
            case "member_timeout", (seconds,):
                self.team = replace(self.team, member_timeout=int(seconds))
            case "policy", ():
                self.team = replace(self.team, policy=PolicySpec("No.", True, True, True))
            case "remove" | "deploy_without", (name,):
                kept = tuple(member for member in self.team.members if member.id != name)
                former = (self.team.member(name),) if verb == "remove" else ()
                self.team = replace(self.team, members=kept, former=former)
                self.unserved |= set() if former else {name}
            case "worker_stops", (name,):
                self.unserved.add(name)
            case "wait", (seconds,):
                self.now += int(seconds)
            case "room", priorities:
                self.room = priorities
            case "full", queues:
                self.full = queues
            case "ticket", ():
                pass
            case "submit" | "submit_low" | "submit_nested", (id, *text):
                options = TaskOptions(priority="low" if "low" in verb else "normal", nested="nested" in verb)
                self.submitted[id] = do.Submit(id, self.record_of(id), " ".join(text), options)
                return self.submitted[id]
            case "steer", (id, *text):
                self.submitted[id] = do.Submit(id, self.record_of(id), " ".join(text), TaskOptions(when_busy="steer"))
                return self.submitted[id]
            case "retry", (id,):
                task = retry_of(self.submitted[id], self.record_of(id), has_started=True)
                self.submitted[task.task_id] = replace(task, record=self.record_of(task.task_id))
                return self.submitted[task.task_id]
            case "journal", (number, *held):
                self.journals[int(number)] = journal(int(number), *held)
            case "turn", (number, *outcome):
                return report(int(number), *outcome)
            case "cancel", ():
                return do.Cancel()
            case "cancel", (id,):
                return do.Cancel(id, self.record_of(id))
            case "switch", (name,):
                return do.Switch(name)
            case "back", ():
                return do.GoBack()
            case "approve", given_at:
                waiting = self.state.approvals()
                return do.Decide(waiting[0].id if waiting else "gone", Verdict(True), *map(float, given_at))
            case "answer", text:
                return do.Decide(self.state.questions()[0].id, Verdict(True, answer=" ".join(text)))
            case _:
                raise ValueError(f"no such input: {verb} {words}")
        return None


def team_of(kind, names):
    def has_a_model(name):
        return name != "function" and not (kind == "workflow" and name == names[0])

    return TeamSpec("team", kind, tuple(Member(name, name, name, steerable=has_a_model(name)) for name in names))


def journal(number, verb, *words):
    """What an open turn has stored, for when it is closed."""
    calls = tuple(ToolCall(f"{number}{word}", word) for word in words)
    reply = ModelStep(AssistantMessage(calls=calls))
    match verb:
        case "is_running":
            return Closed([reply], tuple(CodeCall(call_id=call.id, name=call.name) for call in calls))
        case "is_about_to_run":
            return Closed([reply])
        case "has_run":
            return Closed([reply, *(ToolStep(ToolMessage(call.id, call.name, "ok"), started=1) for call in calls)])
        case "is_running_its_function":
            return Closed([], (CodeCall(call_id=ANSWER),))
        case "has_run_its_function":
            return Closed([FunctionStep(AssistantMessage("Paid."))])
        case "is_damaged":
            return Closed(has_lost_steps=True)


def report(number, verb, *words):
    calls = tuple(ToolCall(f"{number}{word}", "tool") for word in words)
    steps = (ModelStep(AssistantMessage(calls=calls)),)
    match verb:
        case "answers":
            steps, outcome = (ModelStep(AssistantMessage(" ".join(words))),), t.Answered(" ".join(words))
        case "transfers":
            steps += (ToolStep(ToolMessage(calls[0].id, "tool", "ok"), transfer=words[0]),)
            outcome = t.Transferred(Colleague(words[0], words[0]))
        case "delegates":
            outcome = t.Suspended(tuple(delegation(f"{number}{word}", word) for word in words))
        case "asks" | "asks_for_a_minute":
            seconds = None if verb == "asks" else 60
            outcome = t.Suspended(tuple(ApprovalWait(call_id=call.id, name="tool", seconds=seconds) for call in calls))
        case "asks_the_user":
            outcome = t.Suspended(tuple(QuestionWait(call_id=call.id, text="Which?") for call in calls))
        case "awaits":
            steps, outcome = (), t.Suspended(tuple(map(workflow_step, words)))
        case "halts_before":
            outcome = t.Halted()
        case "has_cleaned_up":
            steps, outcome = (), t.Answered("")
        case "fails":
            steps, outcome = (), t.Failed(Failure("model", " ".join(words) or "broken"))
    return t.Report(key="team.s", number=number, outcome=outcome, steps=steps, cut_off=())


def delegation(call_id, member, **step):
    return Delegation(call_id=call_id, members=(Colleague(member, member),), request="work", **step)


def workflow_step(word):
    match word:
        case "question":
            return QuestionWait(call_id=word, name=word, is_step=True, text="Which?")
        case "timer":
            return TimerWait(call_id=word, name=word, is_step=True, seconds=60)
    return delegation(word, word, name=word, is_step=True)


def describe_call(call):
    if isinstance(call, CodeCall):
        ending = "has its answer" if call.step else "was cut off"
        return f"{call.call_id} {ending}" + (f" (key of turn {call.first_turn})" if call.first_turn else "")
    return f"{call.call_id} {'is pending' if call.is_pending else 'has ended'}"


def describe(change, state):
    match change:
        case c.TaskAccepted(task):
            detail = task.task_id
        case c.TaskHalted():
            detail = f"for {', '.join(change.joining) or 'nothing'}"
        case c.TaskJoined(message=message):
            detail = f"{change.message_id} {'as an answer' if not message else 'amends' if message.amends else ''}"
        case c.TaskHeld():
            detail = f"{change.task_id} {change.priority}"
        case c.TaskStarted() | c.ClockSet():
            detail = f"deadline {change.deadline:g}" + (" paused" if state.task.paused_at is not None else "")
        case c.TurnOpened(turn=turn):
            calls = state.task.threads[change.thread].calls.values()
            detail = f"{turn.number} {turn.agent_name}, may call the model {turn.allowance} times"
            detail = "; ".join([detail, *map(describe_call, calls)])
        case c.TurnEnded(number=number):
            detail = number
        case c.TransferMade() | c.AgentChanged():
            detail = f"{change.from_agent} -> {change.to_agent} {getattr(change, 'reason', '')}"
        case c.MessagesAdded(messages=messages):
            detail = " | ".join(message.content for message in messages if message.content)
        case c.ThreadOpened(assignment=assignment) | c.ThreadRestored(assignment=assignment):
            detail = assignment.label
        case c.MemberReturned(response=response):
            detail = response.agent_name
        case c.TaskFinished(result):
            detail = f"{result.task_id} {result.status} {result.error.code if result.error else ''} {result.content}"
            detail += "".join(f" [{warning.code}]" for warning in result.warnings)
            if result.error and "withheld" in result.error.message:
                detail += " (cause withheld)"
        case c.CallOpened(call=call):
            detail = call.__struct_config__.tag
        case c.CallEnded(verdict=verdict):
            detail = (
                "expired" if verdict.expired else "withdrawn" if verdict.withdrawn else verdict.answer or "approved"
            )
        case c.StepEnded(result=result):
            detail = result.name or result.kind
        case c.Warned(warning=warning):
            detail = warning.code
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
