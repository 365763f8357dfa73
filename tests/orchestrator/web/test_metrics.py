import re

from prometheus_client.parser import text_string_to_metric_families

from teambus.web import metrics
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.results import Result, Usage
from tests.delivery.served import Model, Shop
from tests.orchestrator.web.site import Site
from tests.support.commands import wait_until
from tests.support.desk import APP
from tests.support.model_server import ModelServer, failure


def event(type, team="t", task_id="task", at=0, **fields):
    return Event(v=1, type=type, team=team, session_id="s", task_id=task_id, id="1.0", at=at, **fields)


def samples(counted, name):
    families = text_string_to_metric_families(counted.render(None).decode())
    return [sample for family in families for sample in family.samples if sample.name == f"teambus_{name}"]


def test_tasks_tokens_latency_and_queues_follow_a_real_team(bus, cli):
    site = Site(cli)
    coordinator = cli.start("coordinator", "tests.orchestrator.web.teams:echo")
    site.submit("echo", "note one", "first")
    wait_until(lambda: site.metric("queue_depth", team="echo", agent="parrot") == 1)
    assert site.metric("agent_replicas", agent="parrot") == 0

    worker = cli.start("worker", "tests.orchestrator.web.teams:echo", "--agent", "parrot")
    usage = site.result("first")["usage"]
    wait_until(lambda: site.metric("tasks_finished_total", team="echo", status="done") == 1)
    assert site.metric("tokens_total", direction="input") == usage["input_tokens"]
    assert site.metric("tokens_total", direction="output") == usage["output_tokens"]
    assert site.metric("task_duration_seconds_count") == site.metric("tool_calls_total") == 1
    assert site.metric("model_call_duration_seconds_count") == 2

    wait_until(lambda: site.metric("queue_depth") == 0)
    worker.terminate()
    worker.wait()
    site.submit("echo", "two", "second")
    wait_until(lambda: site.metric("queue_depth", agent="parrot") == 1)

    coordinator.kill()
    site.submit("echo", "three", "third")
    wait_until(lambda: (site.metric("coordinator_up"), site.metric("inbox_depth") >= 1) == (0, True))
    refused = site.ask("/v1/chat/completions", {"model": "echo", "messages": [{"role": "user", "content": "four"}]})
    assert (refused.status, refused.headers["X-Should-Retry"]) == (503, "true")
    assert site.ask("/api/tasks", q="four").json["rows"] == []


def test_an_agents_backlog_and_slots_are_in_the_metrics_and_in_the_agents_command(bus, cli, ledger):
    site = Site(cli)
    cli.start("up", APP, env={"DESK_SLOTS": "2"})
    for number in range(5):
        site.submit("desk", "orders hold:a", f"t{number}")
    wait_until(lambda: site.metric("queue_depth", agent="orders", state="waiting") == 3)
    wait_until(lambda: site.metric("queue_oldest_wait_seconds", agent="orders") > 1)
    assert (site.metric("agent_slots_in_use", agent="orders"), site.metric("agent_slots", agent="orders")) == (2, 2)
    orders = next(row for row in cli.json("agents") if row["name"] == "orders")
    assert (orders["backlog"], orders["slots_in_use"]) == (3, 2) and orders["oldest_wait"] > 1
    assert re.search(r"orders .* 2/2 +3 +\d+ s", cli("agents").stdout)

    ledger.release("a")
    wait_until(lambda: site.metric("queue_oldest_wait_seconds") == site.metric("agent_slots_in_use") == 0)


def test_a_models_state_and_the_tasks_that_it_holds_back_are_in_the_metrics(bus, cli):
    site, model = Site(cli), Model()
    with ModelServer(model.reply) as server:
        Shop(cli, server.url).start()
        cli("submit", "shop", "before")
        wait_until(lambda: site.metric("model_state", agent="clerk", model="m", state="up") == 1)
        model.down_with = failure(503)
        cli("submit", "shop", "--file", cli.write("tasks.txt", "task\n" * 10), "--detach")
        wait_until(lambda: site.metric("model_state", state="down") == site.metric("model_state") == 1)
        assert (site.metric("tasks_held_back", priority="low"), site.metric("tasks_held_back")) == (6, 6)


def test_label_values_are_bounded_and_nothing_goes_uncounted():
    counted = metrics.Metrics()
    for number in range(1000):
        counted.note(event("task_accepted", team=f"t{number}"))
        counted.note(event("model_call", team="t0", agent_name=f"a{number}", usage=Usage(1, 0), seconds=1))
    accepted, tokens = samples(counted, "tasks_accepted_total"), samples(counted, "tokens_total")
    assert (len(accepted), len(tokens)) == (metrics.MAX_TEAMS + 1, 2 * (metrics.MAX_AGENTS + 1))
    assert sum(sample.value for sample in accepted) == sum(sample.value for sample in tokens) == 1000


def test_unnamed_teams_share_one_label():
    counted = metrics.Metrics()
    for digit in "ab":
        counted.note(event("task_accepted", team=f"team-{digit * 20}"))
    assert [(s.labels, s.value) for s in samples(counted, "tasks_accepted_total")] == [({"team": "(unnamed)"}, 2)]


def test_only_so_many_unfinished_tasks_are_remembered(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_TIMED_TASKS", 2)
    counted = metrics.Metrics()
    for task_id in "abc":
        counted.note(event("task_accepted", task_id=task_id, at=1))
    for task_id in "abc":
        result = Result(status="done", task_id=task_id, session_id="s")
        counted.note(event("task_finished", task_id=task_id, at=4, result=result))
    assert samples(counted, "task_duration_seconds_sum")[0].value == 6
    assert samples(counted, "tasks_finished_total")[0].value == 3
