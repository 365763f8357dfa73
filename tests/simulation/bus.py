"""NATS in memory: streams with compare-and-set, queues that deliver at least once, and mortal processes."""

import asyncio
import functools
import re
import time
from datetime import UTC, datetime
from types import SimpleNamespace

from teambus_protocol.bus.connection import NobodyListens, NoReply
from teambus_protocol.bus.jetstream import ApiReply, Conflict, Store, Stored
from teambus_protocol.bus.names import Names
from teambus_protocol.bus.settings import Settings
from teambus_protocol.bus.streams import stream_configs

NAMES, SETTINGS = Names("test"), Settings()
STREAM_OF_KIND = {
    subject.split(".")[2]: stream for stream in stream_configs(NAMES) for subject in NAMES.subjects_of(stream)
}
REDELIVER_AFTER = 1.0


@functools.cache
def matcher(pattern):
    return re.compile(re.escape(pattern).replace(r"\*", "[^.]+").replace(">", ".+")).fullmatch


class Server:
    def __init__(self, rng):
        self.rng, self.configs = rng, stream_configs(NAMES)
        self.streams = {name: {} for name in self.configs}
        self.last_seq = dict.fromkeys(self.configs, 0)
        self.processes = []
        self.undelivered = []
        """Queued messages, each with the time from which it may be delivered."""
        self.has_news = asyncio.Event()
        self.is_faulty = True
        self.errors = []

    def happens(self, chance):
        return self.is_faulty and self.rng.random() < chance

    def store(self, subject, data, *, alone=False):
        stream = STREAM_OF_KIND[subject.split(".", 3)[2]]
        if alone or "max_msgs_per_subject" in self.configs[stream]:
            self.purge(stream, subject)
        self.last_seq[stream] = seq = self.last_seq[stream] + 1
        self.streams[stream][seq] = message = Stored(subject, seq, data, rfc_3339(time.time()))
        if self.configs[stream].get("retention") == "workqueue":
            self.deliver_later(stream, message, 0)
        return seq

    def matching(self, stream, pattern):
        messages = self.streams[stream]
        if "*" in pattern or ">" in pattern:
            matches = matcher(pattern)
            return [message for message in messages.values() if matches(message.subject)]
        return [message for message in messages.values() if message.subject == pattern]

    def purge(self, stream, pattern, before=0):
        for message in self.matching(stream, pattern):
            if not before or message.seq < before:
                del self.streams[stream][message.seq]

    def deliver_later(self, stream, message, delay):
        self.undelivered.append((time.time() + delay, stream, message))
        self.has_news.set()

    async def deliver(self):
        """Hands out queued messages for ever, in any order, and now and then twice."""
        while True:
            self.has_news.clear()
            due, self.undelivered = self.undelivered, []
            self.rng.shuffle(due)
            for at, stream, message in due:
                if message.seq not in self.streams[stream]:
                    continue
                takers = [process for process in self.processes if process.takes(message)]
                if takers and at <= time.time():
                    self._hand_to(self.rng.choice(takers), stream, message)
                    if self.happens(0.03):
                        self.undelivered.append((time.time() + self.rng.random(), stream, message))
                else:
                    self.undelivered.append((at, stream, message))
            soonest = min((at for at, _, _ in self.undelivered if at > time.time()), default=None)
            timer = soonest and asyncio.get_running_loop().call_later(soonest - time.time() + 1e-3, self.has_news.set)
            await self.has_news.wait()
            if timer:
                timer.cancel()

    def _hand_to(self, process, stream, message):
        """It comes again unless it was acknowledged, even if the process is killed before it has looked at it."""
        delivery = Delivery(process, stream, message)

        def deliver_again(_task):
            if message.seq in self.streams[stream]:
                self.deliver_later(stream, message, delivery.delay or REDELIVER_AFTER)

        process.spawn(process.handle(delivery)).add_done_callback(deliver_again)


class Delivery:
    def __init__(self, process, stream, message):
        self.process, self.stream, self.message, self.delay = process, stream, message, 0
        self.connected_at = process.reconnected_at
        self.predates_connection = message.seq <= process.last_seqs_at_start[stream]

    def free_slot(self):
        pass

    async def take_slot(self):
        pass

    async def ack(self):
        await self.process.moment()
        if not self.process.server.happens(0.05):
            self.process.server.streams[self.stream].pop(self.message.seq, None)

    async def give_back(self, delay=0):
        self.delay = delay


class Process:
    """A coordinator or a worker, and its connection: this stands for `Bus`."""

    names, settings, connected, reconnected_at = NAMES, SETTINGS, True, -1e9

    def __init__(self, server, instance):
        self.server, self.instance = server, instance
        self.store, self.on_reconnect, self.last_seqs_at_start = MemoryStore(self), set(), dict(server.last_seq)
        self.sealing_keys = {}
        self.is_alive, self.tasks, self.listeners = True, {}, {}
        server.processes.append(self)
        server.has_news.set()

    def takes(self, message):
        raise NotImplementedError

    async def handle(self, delivery):
        raise NotImplementedError

    async def can_send(self, size):
        return True

    def spawn(self, coroutine):
        task = asyncio.ensure_future(coroutine)
        self.tasks[task] = None
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task):
        del self.tasks[task]
        if not task.cancelled() and task.exception():
            self.server.errors.append(task.exception())

    def kill(self):
        if self.is_alive:
            self.is_alive = False
            self.server.processes.remove(self)
            for task in self.tasks:
                task.cancel()

    async def moment(self):
        """Comes before and after each write. The process may die there, or be slow while others act."""
        if self.server.is_faulty and (roll := self.server.rng.random()) < 0.04:
            if roll < 0.006:
                self.kill()
            else:
                await asyncio.sleep(self.server.rng.choice([0.01, 0.3, 2, 8]))
        if not self.is_alive:
            raise asyncio.CancelledError

    def _listeners_of(self, subject):
        return [
            (process, listener)
            for process in self.server.processes
            for pattern, listener in process.listeners.items()
            if matcher(pattern)(subject)
        ]

    async def publish(self, subject, data=b""):
        if isinstance(subject, asyncio.Future):  # A reply.
            if self.is_alive and not subject.done() and not self.server.happens(0.03):
                subject.set_result(data)
        elif subject.endswith(".drop") and self.is_alive and not self.server.happens(0.5):
            for process, listener in self._listeners_of(subject):
                process.spawn(listener(SimpleNamespace(subject=subject, data=data, reply=None)))

    async def gather(self, subject, seconds, data):
        """The workers' roll call."""
        await asyncio.sleep(seconds)
        return [answer for process in self.server.processes for answer in process.introductions()]

    def introductions(self):
        return []

    async def request(self, subject, data, seconds):
        await self.moment()
        if not (listeners := self._listeners_of(subject)):
            raise NobodyListens
        process, listener = self.server.rng.choice(listeners)
        reply = asyncio.Future()
        process.spawn(listener(SimpleNamespace(subject=subject, data=data, reply=reply)))
        await asyncio.wait([reply], timeout=seconds)
        if not reply.done():
            raise NoReply
        return reply.result()


class MemoryStore(Store):
    def __init__(self, process):
        self.bus, self.names, self._server = process, NAMES, process.server

    async def append(self, subject, data, headers=None, *, connected_at=None):
        await self.bus.moment()
        seq = self._server.store(subject, data, alone="Nats-Rollup" in (headers or ()))
        await self.bus.moment()
        return seq

    async def append_after(self, stream, subject, data, expected, *, connected_at=None):
        await self.bus.moment()
        stored = self._server.matching(stream, subject)
        if (stored[-1].seq if stored else 0) != expected:
            raise Conflict
        seq = self._server.store(subject, data)
        await self.bus.moment()
        return seq

    async def get(self, stream, seq):
        return self._server.streams[stream].get(seq)

    async def get_many(self, stream, seqs):
        return [self._server.streams[stream].get(seq) for seq in seqs]

    async def last(self, stream, subject):
        return next(reversed(self._server.matching(stream, subject)), None)

    async def last_many(self, stream, subjects):
        return [await self.last(stream, subject) for subject in subjects]

    async def subjects(self, stream, pattern):
        return list(dict.fromkeys(message.subject for message in self._server.matching(stream, pattern)))

    async def api(self, operation):
        return await self.info(operation.removeprefix("STREAM.INFO."))

    async def next(self, stream, subject, after):
        if stream == NAMES.sessions:  # It is long, and read one entry after another.
            messages, matches = self._server.streams[stream], matcher(subject)
            later = (messages.get(seq) for seq in range(after + 1, self._server.last_seq[stream] + 1))
            return next((message for message in later if message and matches(message.subject)), None)
        return next((message for message in self._server.matching(stream, subject) if message.seq > after), None)

    async def delete(self, stream, seq, *, overwrite=False):
        await self.bus.moment()
        self._server.streams[stream].pop(seq, None)

    async def purge(self, stream, subject, before=0):
        await self.bus.moment()
        self._server.purge(stream, subject, before)

    async def info(self, stream):
        last = self._server.last_seq[stream]
        state = {"first_seq": next(iter(self._server.streams[stream]), last + 1), "last_seq": last}
        return ApiReply(config=self._server.configs[stream], state=state)


def rfc_3339(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()
