"""One run: people use a session while its processes crash, stall, stop overnight and are deployed anew."""

import asyncio
import contextlib
import functools
import itertools
import random
import time

from msgspec.structs import replace

from teambus.client.retry import retry_of
from teambus.coordinator.coordinator import Coordinator
from teambus.coordinator.replay import Replay
from teambus.coordinator.team_code import TeamCode
from teambus.coordinator.upkeep import keep_up
from teambus.core.decision import Room
from teambus_protocol.bus.presence import WorkerInfo
from teambus_protocol.schema import changes as c, codec, commands as do
from teambus_protocol.schema.calls import Verdict
from teambus_protocol.schema.options import PRIORITIES, TaskOptions
from teambus_protocol.storage.content import pack_sealed
from teambus_protocol.storage.registry import Registry, Roster
from teambus_protocol.storage.sealing import new_sealing_key
from teambus_protocol.storage.session_log import SessionLog
from teambus_worker.runtime.worker import Worker
from teambus_worker.workflow.leader import OpenWorkflow, WorkflowLeader
from teambus_worker.workflow.waiting import WaitingFunctions
from tests.simulation import teams
from tests.simulation.bus import NAMES, Process, Server
from tests.simulation.effects import Bank, bank

KEY = "team.s"
ACTIONS = 14
OVERNIGHT = 12 * 3600


class RoomByChance(Room):
    """For one decision."""

    def __init__(self, server):
        self._may_start = not server.happens(0.15)
        self._full = [queue for queue in simulated_agents() if server.happens(0.1)]

    def to_start(self, queue, priority):
        return self._may_start

    def full_queues(self, priority):
        return self._full


class CoordinatorProcess(Process):
    def __init__(self, world, instance):
        super().__init__(world.server, instance)
        self.coordinator = coordinator = Coordinator(self.store, world.roster.current(), TeamCode())
        self.listeners = dict.fromkeys([NAMES.reports(KEY), NAMES.reports(KEY, instance)], coordinator._take_report)
        self.spawn(coordinator._watch_deadlines())
        self.spawn(coordinator._reconcile_after_each_connection())
        coordinator._admission.lanes.room_for = lambda key: RoomByChance(world.server)
        self.spawn(coordinator._tally.run())
        self.spawn(keep_up(self.store, world.roster.defined))

    def takes(self, message):
        return ".inbox." in message.subject

    async def handle(self, delivery):
        coordinator, last_token = self.coordinator, delivery.message.subject.rpartition(".")[2]
        if last_token in PRIORITIES:  # A ticket. There is room after a while.
            await asyncio.sleep(self.server.rng.choice([0, 0.5, 3, 10]))
            await coordinator._admission._let_in(coordinator._let_in, KEY, last_token)
        else:
            await (coordinator._take_wake_up if last_token == "wake" else coordinator._take_commands)(delivery)


class WorkerProcess(Process):
    """Serves every agent of the team as it was deployed."""

    def __init__(self, world, instance):
        super().__init__(world.server, instance)
        self.worker, self.waiting = Worker(self.store, world.agents["a"], []), WaitingFunctions()
        self.take_turn = world.take_turn | {
            queue: OpenWorkflow(agent.fn, None, {}, self.waiting).take_turn
            for queue, agent in world.agents.items()
            if isinstance(agent, WorkflowLeader)
        }
        self.queues = {member.queue for member in world.roster.defined.agents()}
        self.listeners = {NAMES.holder(instance, "*"): self.worker._answer}
        self.spawn(self.worker._runtime.suspects.run())

    def takes(self, message):
        tokens = message.subject.split(".")
        return tokens[2] == "turn" and tokens[3] in self.queues and not self.worker._runtime.stopping

    async def handle(self, delivery):
        await self.worker._take(self.take_turn[NAMES.queue_in(delivery.message.subject)], delivery)

    def kill(self):
        super().kill()
        self.waiting.close()

    def introductions(self):
        about = {"name": "", "service_id": "", "pid": 0, "host": "", "tools": [], "load": 0, "concurrency": 1}
        return [codec.encode(WorkerInfo(**about, teams=[], queues=sorted(self.queues)))]


class Client(Process):
    def takes(self, message):
        return False

    async def moment(self):
        pass


class World:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.server = Server(self.rng)
        self.bank, self.store = Bank(self.server), Client(self.server, "client").store
        self.roster = Roster(self.rng.choice(teams.TEAMS))
        self.replay, self.entries = Replay(SessionLog(self.store, KEY)), []
        self.submitted, self.results, self.started = {}, {}, set()
        self.joined = {}
        """The id of the task that each message has joined."""
        self.joined_before_loss = {}
        self.retried, self.cancelled_early = set(), set()
        self.is_renamed, self.stranded_turns = False, []
        self._numbers, self._orders = itertools.count(1), itertools.count(1)

    async def run(self):
        bank.set(self.bank)
        async with contextlib.AsyncExitStack() as stack:
            self.agents = simulated_agents()
            self.take_turn = await opened(self.agents, stack)
            await self.store_roster()
            delivering = asyncio.ensure_future(self.server.deliver())
            try:
                await self.submit()
                for _ in range(ACTIONS):
                    self.start_missing_processes()
                    await asyncio.sleep(self.rng.choice([0.1, 0.5, 1, 2, 5, 15]))
                    await self.read_log()
                    await self.choose_action()()
                await self.finish_in_peace()
            finally:
                delivering.cancel()
                for process in list(self.server.processes):
                    process.kill()

    def choose_action(self):
        state = self.replay.state
        a_is_busy = any(thread.agent_id == "a" for thread in state.threads().values())
        weights = {
            self.submit: 1 if state.unfinished() else 6,
            self.steer: 2.5 if state.task else 0.3,
            self.cancel_a_message: 1 * bool(state.task and state.task.joining),
            self.cancel_then_submit: 0.3,
            self.repeat_a_submit: 0.3,
            self.retry: 8 * bool(self.failed_tasks()),
            self.end_a_wait: 8 * bool(state.approvals() or state.questions()),
            self.cancel: 2 * bool(state.task),
            self.kill_a_process: 2,
            self.stop_a_worker: 0.7,
            self.stop_overnight: 0.7,
            self.rename_a_member: 3 if a_is_busy else 0.2,
            self.remove_a_member: 1 if a_is_busy else 0.2,
            self.do_nothing: 2,
        }
        return self.rng.choices(list(weights), list(weights.values()))[0]

    async def finish_in_peace(self):
        """With no more faults, only the queues and people's answers may move the session on."""
        self.server.is_faulty = False
        for _ in range(500):
            self.start_missing_processes()
            await asyncio.sleep(5)
            await self.read_log()
            if self.replay.state.approvals() or self.replay.state.questions():
                await self.end_a_wait()
            elif (
                self.submitted.keys() <= self.results.keys() | self.joined.keys()
                and not self.server.streams[NAMES.turns]
            ):
                await self.stop_overnight()  # Coordinators tidy up when they start.
                self.start_missing_processes()
                await asyncio.sleep(5)
                return
        raise AssertionError(f"Tasks never ended: {self.submitted.keys() - self.results.keys() - self.joined.keys()}")

    async def read_log(self):
        async for seq, entry in self.replay.log.read(self.replay.seq):
            self.replay.take(seq, entry)
            self.entries.append((seq, entry))
            for change in entry.changes:
                if isinstance(change, c.TaskFinished):
                    assert change.result.task_id not in self.results, "A task has two results."
                    self.results[change.result.task_id] = change.result
                elif isinstance(change, c.TaskStarted):
                    self.started.add(change.task_id)
                elif isinstance(change, c.TaskJoined):
                    assert change.message_id not in self.joined, "A message has joined twice."
                    self.joined[change.message_id] = change.task_id

    # What people do.

    async def send(self, action):
        record = action.record if isinstance(action, do.Submit) else 0
        await self.store.append(NAMES.inbox(KEY), await pack_sealed(self.store, do.Command("s", action), KEY, record))

    async def claim_record(self, task_id):
        record = do.TaskRecord(task_id, "team", "s", "", time.time(), new_sealing_key())
        return await self.store.append(NAMES.task(task_id), codec.encode(record))

    async def submit(self, *, cancelled_first=False, when_busy="queue"):
        record = await self.claim_record(task_id := f"order-{next(self._orders)}")
        task = do.Submit(task_id, record, f"Pay {task_id}", TaskOptions(when_busy=when_busy))
        self.submitted[task.task_id] = task
        if cancelled_first:
            self.cancelled_early.add(task.task_id)
            await self.send(do.Cancel(task.task_id, record))
            await asyncio.sleep(self.rng.choice([0, 1]))
        await self.send(task)

    async def steer(self):
        await self.submit(when_busy="steer")

    async def cancel_a_message(self):
        await self.send(do.Cancel(self.replay.state.task.joining[0]))

    async def cancel_then_submit(self):
        await self.submit(cancelled_first=True)

    async def repeat_a_submit(self):
        await self.send(self.rng.choice(list(self.submitted.values())))

    def failed_tasks(self):
        failed = (id for id, result in self.results.items() if result.status != "done")
        return [id for id in failed if id in self.submitted and id not in self.retried]

    async def retry(self):
        failed = self.submitted[self.rng.choice(self.failed_tasks())]
        self.retried.add(failed.task_id)
        may_have_run = failed.task_id in self.started or bool(self.results[failed.task_id].warnings)
        task = retry_of(failed, failed.record, has_started=may_have_run)
        self.submitted[task.task_id] = task = replace(task, record=await self.claim_record(task.task_id))
        await self.send(task)

    async def end_a_wait(self):
        approvals = [(each.id, Verdict(self.rng.random() < 0.8)) for each in self.replay.state.approvals()]
        answers = [(each.id, Verdict(True, answer="Yes.")) for each in self.replay.state.questions()]
        await self.send(do.Decide(*self.rng.choice(approvals + answers), time.time()))

    async def cancel(self):
        await self.send(do.Cancel())

    async def do_nothing(self):
        pass

    # What happens to processes.

    def running(self, kind):
        return [process for process in self.server.processes if isinstance(process, kind)]

    def start_missing_processes(self):
        for kind in (CoordinatorProcess, WorkerProcess):
            for _ in range(2 - len(self.running(kind))):
                kind(self, f"process{next(self._numbers)}")

    async def kill_a_process(self):
        if processes := self.running(self.rng.choice([CoordinatorProcess, WorkerProcess, WorkerProcess])):
            self.rng.choice(processes).kill()

    async def stop_a_worker(self):
        """As by SIGTERM: it has a few seconds to finish its steps."""
        for process in self.running(WorkerProcess)[:1]:
            process.worker.stop()
            await asyncio.sleep(4)
            process.kill()

    async def stop_everything(self):
        for process in self.running(CoordinatorProcess):
            process.kill()
        for process in self.running(WorkerProcess):
            process.worker.stop()
        await asyncio.sleep(self.rng.choice([0, 4]))
        for process in self.running(WorkerProcess):
            process.kill()

    async def stop_overnight(self):
        await self.stop_everything()
        await asyncio.sleep(OVERNIGHT)

    async def rename_a_member(self):
        """A deploy after which no team has an agent called "a"."""
        if not self.is_renamed and not self.roster.removed:
            await self.stop_everything()
            self.roster, self.is_renamed = Roster(renamed(self.roster.defined)), True
            await self.store_roster()
            self.server.is_faulty = False
            self.start_missing_processes()
            await asyncio.sleep(3)
            await self.read_log()
            self.stranded_turns = [turn for turn in self.replay.state.turns().values() if turn.queue == "a"]
            self.server.is_faulty = True

    async def remove_a_member(self):
        """As `remove_agent` does. Its worker stays until its work is done."""
        if member := self.roster.current().member("a"):
            self.roster = self.roster.removing(member)
            await self.store_roster()
            for process in self.running(CoordinatorProcess):
                process.coordinator._team_changed()

    async def store_roster(self):
        await Registry(self.store).change("team", lambda _: self.roster)


def renamed(team):
    def rename(member):
        if member.team:
            return replace(member, team=renamed(member.team))
        return teams.member("renamed") if member.id == "a" else member

    return replace(team, members=tuple(map(rename, team.members)))


simulated_agents = functools.cache(teams.agents)
_take_turn = {}


async def opened(agents, stack):
    """Agents hold nothing of a run or of its event loop, and are slow to open, so every seed uses the same ones."""
    for queue in agents.keys() - _take_turn.keys():
        _, _take_turn[queue] = await stack.enter_async_context(agents[queue].opened())
    return _take_turn
