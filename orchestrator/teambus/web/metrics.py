"""Prometheus metrics: counts of the events heard, and gauges read at each scrape."""

from collections import OrderedDict
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from teambus import TeamView
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import is_unnamed
from teambus_protocol.schema.model_state import ModelStatus

MAX_TEAMS = 100
MAX_AGENTS = 500
MAX_TIMED_TASKS = 50_000
OTHER = "(other)"
UNNAMED = "(unnamed)"
"""An unnamed team has a new name at each run of its script, and those would soon use up the labels."""
BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)


class Labels:
    """The first so many label values keep their names, and all later ones share `OTHER`."""

    def __init__(self, limit: int) -> None:
        self._limit, self._known = limit, set[tuple[str, ...]]()

    def __call__(self, *values: str) -> tuple[str, ...]:
        if len(self._known) < self._limit:
            self._known.add(values)
        return values if values in self._known else (OTHER,) * len(values)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._team, self._agent, self._model = Labels(MAX_TEAMS), Labels(MAX_AGENTS), Labels(MAX_AGENTS)
        self._accepted_at: OrderedDict[int, float] = OrderedDict()
        """By the hash of the task's id, which may be long."""

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"teambus_{name}", about, ("team", *labels), registry=registry)

        def histogram(name: str, about: str, *labels: str) -> Histogram:
            return Histogram(f"teambus_{name}", about, ("team", *labels), registry=registry, buckets=BUCKETS)

        self._accepted = counter("tasks_accepted", "Tasks that a coordinator has accepted.")
        self._finished = counter("tasks_finished", "Tasks that have their result.", "status")
        self._failures = counter("task_failures", "Failed tasks, by the code of their error.", "code")
        self._tokens = counter("tokens", "Tokens of model calls.", "agent", "direction")
        self._cost = counter("cost_dollars", "What calls with a known price have cost.", "agent")
        self._tool_calls = counter("tool_calls", "Calls of agents' own tools.", "agent", "outcome")
        self._moves = counter("moves", "Transfers and delegations.", "kind")
        self._recoveries = counter("recoveries", "Times that a turn was taken over after a crash.", "agent")
        self._task_seconds = histogram("task_duration_seconds", "From a task's acceptance to its result.")
        self._model_seconds = histogram("model_call_duration_seconds", "The time of one model call.", "agent")

    def note(self, event: Event) -> None:
        name = UNNAMED if is_unnamed(event.team) else event.team
        team = self._team(name)
        agent = self._agent(name, event.agent_name) if event.agent_name else (*team, OTHER)
        if event.usage and event.usage.cost:
            self._cost.labels(*agent).inc(max(event.usage.cost, 0))
        match event.type:
            case "task_accepted":
                self._accepted.labels(*team).inc()
                self._accepted_at[hash(event.task_id)] = event.at
                if len(self._accepted_at) > MAX_TIMED_TASKS:
                    self._accepted_at.popitem(last=False)
            case "task_finished" if result := event.result:
                self._finished.labels(*team, result.status).inc()
                if result.error:
                    self._failures.labels(*team, result.error.code).inc()
                if (began := self._accepted_at.pop(hash(event.task_id), None)) is not None:
                    self._task_seconds.labels(*team).observe(max(event.at - began, 0))
            case "model_call":
                self._model_seconds.labels(*agent).observe(max(event.seconds or 0, 0))
                if usage := event.usage:
                    self._tokens.labels(*agent, "input").inc(max(usage.input_tokens, 0))
                    self._tokens.labels(*agent, "output").inc(max(usage.output_tokens, 0))
            case "tool_call":
                self._tool_calls.labels(*agent, "failed" if event.failed else "done").inc()
            case "transfer" | "delegation":
                self._moves.labels(*team, event.type).inc()
            case "recovery":
                self._recoveries.labels(*agent).inc()

    def render(self, teams: list[TeamView] | None) -> bytes:
        """`teams` is None while the bus is away. The gauges are then left out, since a zero would be untrue."""
        now = CollectorRegistry()

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(f"teambus_{name}", about, labels, registry=now)

        gauge("bus_up", "Whether the web server can reach the bus.").set(teams is not None)
        served = gauge("coordinator_up", "Whether a coordinator serves the team.", "team")
        inbox = gauge("inbox_depth", "Tasks and commands that no coordinator has taken in yet.", "team")
        depth = gauge("queue_depth", "Turns in an agent's queue.", "team", "agent", "state")
        replicas = gauge("agent_replicas", "Live worker processes.", "team", "agent")
        held_back = gauge("tasks_held_back", "Tasks that wait for the team to have room.", "team", "priority")
        oldest = gauge("queue_oldest_wait_seconds", "How long the first waiting turn has waited.", "team", "agent")
        slots = gauge("agent_slots", "Turns that the live workers can run at once.", "team", "agent")
        in_use = gauge("agent_slots_in_use", "Turns that they are running.", "team", "agent")
        models = gauge("model_state", "Workers that find a model in this state.", "team", "agent", "model", "state")
        backlog = gauge("trigger_backlog", "Messages that a subscription has yet to take.", "team", "trigger")
        skipped = gauge("trigger_skipped_ticks", "Ticks that a schedule has skipped.", "team", "trigger")
        set_aside = gauge("trigger_set_aside", "Messages that a subscription could not read.", "team", "trigger")
        notices = gauge("notices_pending", "Tasks for which on_task_finished has not yet returned.", "team")
        failing = gauge("notices_failing", "Those of them for which its last call failed.", "team")
        for team in teams or ():
            if team.private:
                continue
            served.labels(*self._team(team.name)).inc(team.served)
            inbox.labels(*self._team(team.name)).inc(team.inbox.waiting + team.inbox.held)
            for priority, count in team.held_back.items():
                held_back.labels(*self._team(team.name), priority).inc(count)
            for trigger in team.triggers:
                if trigger.kind == "schedule":
                    skipped.labels(*self._agent(team.name, trigger.name)).inc(trigger.skipped)
                elif trigger.kind == "subscription":
                    backlog.labels(*self._agent(team.name, trigger.name)).inc(trigger.backlog or 0)
                    set_aside.labels(*self._agent(team.name, trigger.name)).inc(trigger.set_aside)
                else:
                    notices.labels(*self._team(team.name)).inc(trigger.backlog or 0)
                    failing.labels(*self._team(team.name)).inc(trigger.failing)
            for path, member in team.agents():
                agent = self._agent(team.name, path)
                depth.labels(*agent, "waiting").inc(member.queue.waiting)
                depth.labels(*agent, "held").inc(member.queue.held)
                replicas.labels(*agent).inc(member.replicas)
                oldest.labels(*agent).set(member.queue.oldest_wait)
                slots.labels(*agent).inc(member.slots)
                in_use.labels(*agent).inc(member.slots_in_use)
                for model in member.models:
                    for state in get_args(ModelStatus):
                        models.labels(*agent, *self._model(model.id), state).inc(model.state == state)
        return generate_latest(now) + generate_latest(self._registry)
