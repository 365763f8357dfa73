"""One run in which a stream also loses its last writes, or the whole store is restored from a live copy."""

import asyncio

from teambus.client.pending import commands_in_inbox
from teambus.coordinator.replay import Replay
from teambus_protocol.bus.streams import JournalsBegin
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import Submit
from tests.simulation import checks
from tests.simulation.bus import NAMES
from tests.simulation.world import CoordinatorProcess, WorkerProcess, World

STREAMS = (NAMES.sessions, NAMES.inboxes, NAMES.turns, NAMES.journals, NAMES.index, NAMES.registry)


class LossWorld(World):
    """It has one loss, since two streams that lose the same moment's writes can hide each other's loss."""

    def __init__(self, seed):
        super().__init__(seed)
        self.has_lost = False
        self.forgotten = set()
        """The tasks of which the store has kept too little to end them."""

    def choose_action(self):
        if not self.has_lost and self.rng.random() < 0.3:
            self.has_lost = True
            return self.restore if self.rng.random() < 0.25 else self.lose_writes
        return super().choose_action()

    async def lose_writes(self):
        stream = self.rng.choice([NAMES.sessions, NAMES.journals, *STREAMS])
        copy = self.copy_of(stream)
        await self.go_on_a_while()
        await self.put_back({stream: copy})

    async def restore(self):
        """As the manual says to: without the journals."""
        copies = {}
        for stream in self.rng.sample(STREAMS, len(STREAMS)):
            copies[stream] = self.copy_of(stream)
            await asyncio.sleep(self.rng.choice([0, 0, 0.1, 1]))
        await self.go_on_a_while(with_decisions=False)
        begin = JournalsBegin(*(copies[stream][1] for stream in (NAMES.sessions, NAMES.turns, NAMES.inboxes)))
        self.server.configs[NAMES.journals]["description"] = begin.description()
        await self.put_back(copies | {NAMES.journals: ({}, 0)})

    def copy_of(self, stream):
        return dict(self.server.streams[stream]), self.server.last_seq[stream]

    async def go_on_a_while(self, *, with_decisions=True):
        """A person who decides a wait twice, once in each store, is beyond teambus."""
        for _ in range(self.rng.randrange(3)):
            await self.read_log()
            state = self.replay.state
            if state.approvals() or state.questions():
                await (self.end_a_wait() if with_decisions else self.do_nothing())
            else:
                await self.rng.choice([self.submit, self.steer, self.cancel, self.do_nothing])()
            await asyncio.sleep(self.rng.choice([0.1, 1, 5]))
        await asyncio.sleep(self.rng.choice([0, 0.1, 1, 5]))

    async def put_back(self, copies):
        for process in self.running(CoordinatorProcess | WorkerProcess):
            process.kill()
        await asyncio.sleep(0.01)
        await self.read_log()
        self.joined_before_loss, accepted_before = self.joined, self.accepted_in_log()
        server = self.server
        for stream, (messages, last_seq) in copies.items():
            server.streams[stream], server.last_seq[stream] = messages, last_seq
        queued = [(stream, each) for stream in (NAMES.inboxes, NAMES.turns) for each in server.streams[stream].values()]
        server.undelivered = [(0, stream, message) for stream, message in queued]
        await self.store_roster()
        self.replay, self.entries, self.results, self.started = Replay(self.replay.log), [], {}, set()
        self.joined = {}
        await self.read_log()
        self.cancelled_early.clear()
        self.stranded_turns.clear()
        await self.forget_tasks_that_are_not_stored(accepted_before)

    def accepted_in_log(self):
        changes = (change for _, entry in self.entries for change in entry.changes)
        return {change.task.task_id for change in changes if isinstance(change, c.TaskAccepted)}

    async def forget_tasks_that_are_not_stored(self, accepted_before):
        """A task is filed before it is accepted. If it got no further, and its command is lost, it is gone."""
        kept = self.accepted_in_log()
        filed = await self.store.subjects(NAMES.index, NAMES.task_row("*.*", "*"))
        self.store.bus.sealing_keys.clear()
        commands = commands_in_inbox(self.store, "*.*")
        waiting = {command.task_id async for _, command in commands if isinstance(command, Submit)}
        for task_id, task in list(self.submitted.items()):
            has_record = await self.store.last(NAMES.sessions, NAMES.task(task_id))
            is_filed = task_id in accepted_before and any(subject.endswith(f".{task.record}") for subject in filed)
            if not (task_id in kept or (has_record and (task_id in waiting or is_filed))):
                self.forgotten.add(task_id)
                del self.submitted[task_id]

    async def repeat_a_submit(self):
        if self.submitted:
            await super().repeat_a_submit()

    async def violations(self):
        """What was sealed by a record that is lost is rightly set aside, with an error in the log."""
        self.bank.payments = [payment for payment in self.bank.payments if payment.task_id not in self.forgotten]
        self.server.errors[:] = [error for error in self.server.errors if "record of its task" not in str(error)]
        return await checks.violations(self)
