"""A team's lanes: which one each task counts in, and who is let in next. There is no I/O here."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from statistics import median

from teambus.coordinator.admission.capacity import FEW
from teambus.coordinator.admission.lane import A_MOMENT, Claim, Lane
from teambus.coordinator.admission.news import News, Running
from teambus.core.decision import Room
from teambus_protocol.schema.commands import Ticket
from teambus_protocol.schema.options import PRIORITIES, Priority

SLOWER_TO_GET_A_DOOR = 4
SLOWER_TO_BE_APART = 2
"""Agents that queue at one model have steps of about one length. A longer step shows a bottleneck of its own."""


@dataclass
class Counted:
    task: Running
    queue: str
    """Its lane's."""
    load: int
    """How many tasks that lane had when this was last heard of."""


class Lanes:
    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._lanes: dict[str, Lane] = {}
        """By their agents' queues."""
        self._counted: dict[str, Counted] = {}
        self._excused: set[str] = set()
        self._tickets: dict[tuple[str, Priority], Ticket] = {}
        self._learns_from = -math.inf
        """The tasks that started earlier teach nothing."""
        self.store_is_full = False

    def room_for(self, key: str) -> Room:
        return _RoomFor(self, key)

    def may_start(self, key: str, queue: str, priority: Priority) -> bool:
        return not self.store_is_full and self._lane(queue).lets_in_newcomer(key, Claim(priority, has_begun=False))

    def closed_doors(self, key: str, priority: Priority) -> list[str]:
        """Returns the queues of the slow agents that have no room for this session's running task."""
        own, claim = self._counted.get(key), Claim(priority, has_begun=True)
        return [
            queue
            for queue, lane in self._lanes.items()
            if lane.has_door and not (own and own.queue == queue) and not lane.lets_in_newcomer(key, claim)
        ]

    # The lines.

    @property
    def tickets(self) -> Collection[tuple[str, Priority]]:
        return self._tickets.keys()

    def add_ticket(self, key: str, priority: Priority, ticket: Ticket) -> None:
        if self._tickets.get((key, priority)) != ticket:
            self.drop_ticket(key, priority)
            self._tickets[key, priority] = ticket
            lane = self._lane(ticket.queue)
            lane.lines[Claim(priority, ticket.has_begun)].add(key, ticket.user)
            lane.has_door |= ticket.has_begun

    def drop_ticket(self, key: str, priority: Priority) -> None:
        if ticket := self._tickets.pop((key, priority), None):
            self._lane(ticket.queue).lines[Claim(priority, ticket.has_begun)].remove(key)

    def next_in(self) -> tuple[str, Priority] | None:
        """Returns the session to let in next, if there is room for any."""
        for lane in self._lanes.values() if self._tickets else ():
            for claim, line in lane.lines.items():
                if line and (claim.has_begun or not self.store_is_full):
                    chosen = line.next(), claim.priority
                    if lane.has_room(claim, for_user=self._tickets[chosen].user):
                        return chosen
        return None

    def let_in(self, key: str, priority: Priority) -> None:
        """The session counts as running from now, until there is news of it."""
        if ticket := self._tickets.pop((key, priority), None):
            self._lane(ticket.queue).lines[Claim(priority, ticket.has_begun)].serve(key)
            self._count(key, Running(ticket.queue, priority, ticket.user, since=time.time()), ticket.queue)

    # What runs.

    def take(self, news: News) -> None:
        counted = self._counted.get(news.key)
        if counted and news.started >= self._learns_from:
            lane = self._lane(counted.queue)
            for turn in news.ended_turns:
                self._lane(turn.kind.queue).note_pace(turn)
                lane.learn(turn, counted.load)
            if news.seconds_left is not None:
                lane.capacity.task_ended(counted.load, 1 - news.seconds_left / self._deadline)
        if task := news.running:
            same_task = counted if news.seconds_left is None else None
            self._count(news.key, task, self._queue_to_count_at(task, same_task))
        else:
            self.forget(news.key)

    def running_since(self, moment: float) -> dict[str, Running]:
        """Returns the tasks whose turns were open by then, by session."""
        return {key: counted.task for key, counted in self._counted.items() if counted.task.since < moment}

    def forget(self, key: str) -> None:
        self._excused.discard(key)
        if counted := self._counted.pop(key, None):
            lane = self._lane(counted.queue)
            lane.remove(key)
            if not (lane.tasks or lane.held):
                lane.capacity.rest()

    @property
    def has_excused(self) -> bool:
        return bool(self._excused)

    def excuse(self, keys: set[str]) -> None:
        """Leaves just these tasks out of the count: they are in a long tool, or wait for an absent agent.

        Neither is overload, and to wait for them could be to wait for ever.
        """
        before, self._excused = self._excused, keys & self._counted.keys()
        for key in before - self._excused:
            self._lane(self._counted[key].queue).add(key, self._counted[key].task)
        for key in self._excused - before:
            self._lane(self._counted[key].queue).remove(key)
        for queue, count in Counter(self._counted[key].queue for key in self._excused - before).items():
            lane = self._lane(queue)
            if lane.held and count > len(lane.tasks):  # Those that wait are likely to do the same.
                lane.capacity.limits[lane.held] += count

    def start_slowly(self) -> None:
        """For a coordinator that starts under overload.

        It would take the pace of the tasks that are under way for the model's best, and let in as many again.
        """
        self._learns_from = time.time()
        for lane in self._lanes.values():
            lane.capacity.limit_to(dict.fromkeys(PRIORITIES, FEW))

    # Slow agents.

    def review_doors(self) -> None:
        """Gives a door to each agent that is far slower than its tasks' first agent, and takes it from the others."""
        at_agent = defaultdict[str, list[str]](list)
        for key, counted in self._counted.items():
            for queue in {turn.queue for turn in counted.task.turns} if key not in self._excused else ():
                at_agent[queue].append(key)
        pace = {queue: self._step_seconds(queue, at_agent[queue]) for queue in {*self._lanes, *at_agent}}
        for queue in pace:
            lane = self._lane(queue)
            firsts = {self._counted[key].task.first_queue for key in at_agent[queue]} - {queue}
            first_pace = min((pace.get(first, 0) for first in firsts), default=math.inf)
            is_slow = pace[queue] > max(SLOWER_TO_GET_A_DOOR * first_pace, A_MOMENT)
            if is_slow and not lane.has_door and any(self._lane(first).held for first in firsts):
                lane.has_door = True
                for key in at_agent[queue]:
                    self._move(key, queue)
            elif lane.has_door and not (is_slow or lane.holds_begun_tasks):
                lane.has_door = False
                for key, task in list(lane.tasks.items()):
                    self._move(key, task.first_queue)
        crowded = [queue for queue, lane in self._lanes.items() if lane.holds_begun_tasks]
        for queue, lane in self._lanes.items():
            shares_bottleneck = (pace[other] < SLOWER_TO_BE_APART * pace[queue] for other in crowded if other != queue)
            lane.gives_way = any(shares_bottleneck)

    def _step_seconds(self, queue: str, keys: list[str]) -> float:
        """Open turns count too, since at a slow agent none may have ended yet."""
        lane, now = self._lane(queue), time.time()
        open_for = median([now - self._counted[key].task.since for key in keys] or [0])
        return max(lane.step_seconds, open_for / lane.steps_in_a_turn)

    def _move(self, key: str, queue: str) -> None:
        """The task takes its part of the limit with it, so that the move itself lets in no crowd."""
        counted = self._counted[key]
        source, target, priority = self._lane(counted.queue), self._lane(queue), counted.task.priority
        if source is not target:
            source.remove(key)
            target.add(key, counted.task)
            counted.queue = queue
            source.capacity.limits[priority] = max(source.capacity.limits[priority] - 1, FEW)
            target.capacity.limits[priority] = max(target.capacity.limits[priority], len(target.tasks))

    def _queue_to_count_at(self, task: Running, before: Counted | None) -> str:
        """A task stays in the lane of the last door that it has passed."""
        doors = [turn.queue for turn in task.turns if self._lane(turn.queue).has_door]
        if before and self._lane(before.queue).has_door and (before.queue in doors or not doors):
            return before.queue
        return doors[0] if doors else task.first_queue

    def _count(self, key: str, task: Running, queue: str) -> None:
        self._excused.discard(key)
        if before := self._counted.get(key):
            self._lane(before.queue).remove(key)
        lane = self._lane(queue)
        lane.add(key, task)
        self._counted[key] = Counted(task, queue, len(lane.tasks))
        if task.user:
            lane.capacity.is_shared = True

    def _lane(self, queue: str) -> Lane:
        return self._lanes.get(queue) or self._lanes.setdefault(queue, Lane(self._deadline))


class _RoomFor(Room):
    def __init__(self, lanes: Lanes, key: str) -> None:
        self._lanes, self._key = lanes, key

    def to_start(self, queue: str, priority: Priority) -> bool:
        return self._lanes.may_start(self._key, queue, priority)

    def full_queues(self, priority: Priority) -> Collection[str]:
        return self._lanes.closed_doors(self._key, priority)
