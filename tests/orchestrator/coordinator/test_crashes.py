"""Two coordinators over a store in memory, with inputs repeated, dropped and reordered, and crashes between effects."""

import random
from types import SimpleNamespace
from unittest import mock

import pytest

from teambus.coordinator.admission.tickets import Admission
from teambus.coordinator.reconcile import Survey
from teambus.coordinator.replay import Replay
from teambus.coordinator.tally import Tally
from teambus.coordinator.team_code import TeamCode
from teambus.coordinator.writer import SessionWriter
from teambus.core.fold import apply
from teambus.core.history import excerpts_of
from teambus.core.state import State
from teambus_protocol.bus.jetstream import Conflict, Store, Stored
from teambus_protocol.bus.names import Names
from teambus_protocol.bus.settings import Settings
from teambus_protocol.bus.streams import JournalsBegin
from teambus_protocol.schema import changes as c, codec, commands as do, turns as t
from teambus_protocol.schema.calls import ApprovalWait, Delegation, Verdict
from teambus_protocol.schema.limits import Limits
from teambus_protocol.schema.messages import AssistantMessage, ToolCall, ToolMessage, unanswered
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.steps import ModelStep, ToolStep
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.index import Index
from teambus_protocol.storage.journal import Journal
from teambus_protocol.storage.session_log import SessionLog

KEY = "team.s"
HUB = TeamSpec("team", "hub", tuple(Member(name, name, name) for name in ("triage", "a", "b")))
TREE = TeamSpec(
    "team", "coordinate", (Member("leader", "leader", "leader"), *HUB.members[1:], Member("hub", "hub", team=HUB))
)


class Crash(BaseException):
    pass


class MemoryStore(Store):
    """Every write is an effect. `fuse` counts down the moments before and after each, and crashes at zero."""

    def __init__(self):
        self.names, self.messages, self.seq, self.fuse = Names("test"), {}, 0, None
        self.bus = SimpleNamespace(
            names=self.names, instance="writer", can_send=mock.AsyncMock(), publish=self._publish
        )
        self.bus.settings, self.bus.reconnected_at, self.bus.sealing_keys = Settings(), 0, {}

    def _moment(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                raise Crash

    async def _publish(self, *_):
        pass

    async def append(self, subject, data, headers=None, *, connected_at=None):
        self._moment()
        self.seq += 1
        self.messages[self.seq] = Stored(subject, self.seq, data, "2026-01-01T00:00:00Z")
        self._moment()
        return self.seq

    async def append_after(self, stream, subject, data, expected, *, connected_at=None):
        last = await self.last(stream, subject)
        if (last.seq if last else 0) != expected:
            raise Conflict
        return await self.append(subject, data)

    async def purge(self, stream, subject, before=0):
        self._moment()

    async def get(self, stream, seq):
        return self.messages.get(seq)

    async def get_many(self, stream, seqs):
        return [self.messages.get(seq) for seq in seqs]

    async def last(self, stream, subject):
        return next((stored for stored in reversed(self.messages.values()) if stored.subject == subject), None)

    async def next(self, stream, subject, after):
        return next(
            (stored for stored in self.messages.values() if stored.subject == subject and stored.seq > after), None
        )

    def queued(self):
        return [stored for stored in self.messages.values() if stored.subject.split(".")[2] in ("inbox", "turn")]


class World:
    def __init__(self, seed):
        self.rng, self.store = random.Random(seed), MemoryStore()
        team = self.rng.choice([HUB, TREE])
        self.team = TeamSpec("team", team.kind, team.members, limits=Limits(transfers=8, model_calls=12, history=20))
        self.writers = [self.new_writer(), self.new_writer()]
        self.submitted, self.reports = [], {}

    def new_writer(self):
        surveyor = SimpleNamespace(current=mock.AsyncMock(return_value=Survey(0, 0, JournalsBegin(), {})))
        admission, tally = Admission(self.store, "team", 3600), Tally(self.store)
        return SessionWriter(self.store, TeamCode(), HistoryReader(self.store), admission, surveyor, tally, KEY)

    async def state(self):
        replay = Replay(SessionLog(self.store, KEY))
        await replay.catch_up()
        return replay.state

    async def send(self, action):
        await self.store.append(self.store.names.inbox(KEY), codec.encode(do.Command("s", action)))

    async def act_as_a_client(self):
        record = await self.store.append("teambus.test.task.any", codec.encode(do.TaskRecord("", "", "", "", 0)))
        fresh = do.Submit(f"task{record}", record, "hello")
        verdicts = [do.Decide(wait.id, Verdict(True)) for wait in (await self.state()).waits()]
        action = self.rng.choice(
            [fresh, fresh, *self.submitted[-2:], *verdicts, do.Cancel(), do.Switch("a"), do.GoBack()]
        )
        self.submitted += [fresh] * (action is fresh)
        await self.send(action)

    async def deliver(self, message, *, faults):
        """The message leaves its queue only if its handler ran to the end, and the acknowledgement was not lost."""
        report = await self.work_on(message) if ".turn." in message.subject else None
        if await self.coordinate(report, faults) and not (faults and self.rng.random() < 0.2):
            del self.store.messages[message.seq]

    async def coordinate(self, report, faults):
        which = self.rng.randrange(2)
        writer = self.writers[which]
        self.store.fuse = self.rng.randrange(8) if faults and self.rng.random() < 0.4 else None
        try:
            await (writer.take(self.team, report) if report else writer.take_commands(self.team))
            await writer.send(self.team)
        except Crash:
            self.writers[which] = self.new_writer()
            return False
        finally:
            self.store.fuse = None
        return True

    async def work_on(self, message):
        turn = codec.decode(message.data, t.Turn)
        messages = await HistoryReader(self.store).read(KEY, turn.history)
        assert_calls_are_whole(messages, except_last=bool(turn.calls))
        await (journal := Journal(self.store, KEY, turn.number)).read()
        if journal.closed or not turn.allowance:
            return t.Report(key=KEY, number=turn.number, outcome=t.Stopped(), cut_off=())
        return self.reports.setdefault(turn.number, self.invent(turn, messages))

    def invent(self, turn, messages):
        steps = tuple(ToolStep(ToolMessage(call.id, call.name, "ran")) for call in unanswered(messages))
        calls = tuple(ToolCall(f"{turn.number}.{n}", "tool") for n in range(2))
        reply, roll = ModelStep(AssistantMessage(calls=calls)), self.rng.random()
        tool = self.rng.choice(turn.team_tools) if turn.team_tools else None
        if roll < 0.1:
            outcome = t.Failed(Failure("model", "broken"))
        elif roll < 0.25:
            steps, outcome = (*steps, reply), t.Suspended(tuple(ApprovalWait(call_id=call.id) for call in calls))
        elif roll < 0.7 and tool and tool.effect == "transfer":
            results = (ToolStep(ToolMessage(call.id, "tool", "ok"), transfer="x") for call in calls)
            steps, outcome = (*steps, reply, *results), t.Transferred(tool.members[0])
        elif roll < 0.7 and tool:
            delegations = (
                Delegation(call_id=call.id, members=(self.rng.choice(tool.members),), request="work") for call in calls
            )
            steps, outcome = (*steps, reply), t.Suspended(tuple(delegations))
        else:
            steps, outcome = (*steps, ModelStep(AssistantMessage(turn.task_id))), t.Answered(turn.task_id)
        return t.Report(key=KEY, number=turn.number, outcome=outcome, steps=steps, cut_off=())


def assert_calls_are_whole(messages, *, except_last=False):
    awaited = set()
    for message in messages:
        if isinstance(message, ToolMessage):
            awaited.remove(message.call_id)
        else:
            assert not awaited
            awaited = {call.id for call in getattr(message, "calls", ())}
    assert except_last or not awaited


@pytest.mark.parametrize("seed", range(40))
async def test_every_task_gets_exactly_one_result_in_order(seed):
    world = World(seed)
    for _ in range(150):
        roll, queued = world.rng.random(), world.store.queued()
        if roll < 0.2 or not queued:
            await world.act_as_a_client()
        elif roll < 0.3 and world.reports:
            await world.coordinate(world.rng.choice(list(world.reports.values())), faults=False)
        else:
            await world.deliver(world.rng.choice(queued), faults=True)

    # Now only what the queues hold, and people's approvals, may move the session on.
    while (queued := world.store.queued()) or (await world.state()).waits():
        if queued:
            await world.deliver(world.rng.choice(queued), faults=False)
        else:
            await world.send(do.Decide((await world.state()).waits()[0].id, Verdict(False)))

    state, results, reader = State(), [], HistoryReader(world.store)
    async for seq, entry in SessionLog(world.store, KEY).read():
        for position, change in enumerate(entry.changes):
            state = apply(state, change, seq, position)
            assert_calls_are_whole(history := await reader.read(KEY, excerpts_of(state.history)))
            assert state.task is None or (state.task.model_calls <= 12 and state.task.moves <= 8)
            results += [change.result] if isinstance(change, c.TaskFinished) else []
    assert [result.task_id for result in results] == [task.task_id for task in world.submitted]
    assert all(result.content == result.task_id for result in results if result.status == "done")
    assert state == await world.state() and len(history) <= 20
    assert (await Index(world.store).session(KEY))[1].status == "idle"
