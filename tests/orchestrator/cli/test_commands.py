"""The commands as a user runs them."""

import json
import os
import signal

import pytest

from tests.support.commands import descendants, is_running, wait_until
from tests.support.desk import APP
from tests.support.model_server import Calls, ModelServer, in_turn
from tests.support.nats_server import free_port

NEEDS_A_MODEL = """
from teambus import Agent, SwarmCenterTeam

def add(a: int, b: int) -> int:
    print("adding")
    return a + b

team = SwarmCenterTeam(Agent("triage"), [Agent("sums", tools=[add])])
"""


def test_run_keeps_stdout_for_the_result_and_shows_the_transfers(cli):
    replies = in_turn(Calls(("transfer_to_sums", {})), Calls(("add", {"a": 1, "b": 2})), "3", "It is 3.")
    with ModelServer(replies) as server:
        model = {"TEAMBUS_MODEL": "m", "OPENAI_BASE_URL": server.url}
        done = cli("run", cli.write("app.py", NEEDS_A_MODEL), "-", "--json", env=model, input="1 + 2?\n")
    result = json.loads(done.stdout)
    assert (result["status"], result["content"], result["error"]) == ("done", "It is 3.", None)
    assert result["transfers"] == [
        {"from_agent": "triage", "to_agent": "sums"},
        {"from_agent": "sums", "to_agent": "triage"},
    ]
    assert sorted(done.stderr.splitlines()) == ["adding", "sums → triage", "sums: add(a=1, b=2)", "triage → sums"]
    assert server.requests[0]["messages"][-1]["content"] == "1 + 2?"


@pytest.mark.usefixtures("process_tree")
def test_up_starts_a_private_bus_that_other_commands_in_the_folder_find(cli, ledger):
    up = cli.start("up", APP)
    assert cli("submit", "desk", "orders lookup:a", "--session", "s", "--id", "t").stdout == "orders: found a\n"
    assert cli("run", APP, "hello", "--session", "s").stdout == "triage heard hello\n"
    rows = cli.json("agents")
    assert [row["name"] for row in rows] == ["billing", "orders", "triage"] and "lookup" in rows[1]["tools"]

    children = descendants(up.pid)
    assert {row["pid"] for row in rows} <= children.keys()
    os.kill(next(pid for pid, command in children.items() if "nats-server" in command), signal.SIGKILL)
    os.kill(rows[1]["pid"], signal.SIGKILL)
    wait_until(lambda: up.output.count("is being restarted") == 2)
    assert cli("submit", "desk", "orders lookup:b").stdout == "orders: found b\n"

    logged = [json.loads(line) for line in up.output.splitlines() if '"task":"t"' in line]
    assert [(line["event"], line["session"]) for line in logged] == [
        ("transfer", "s"),
        ("transfer", "s"),
        ("task finished", "s"),
    ]
    children = descendants(up.pid)
    up.terminate()
    assert up.wait() == 0 and not any(map(is_running, children))
    assert "teambus up" in cli("result", "t", status=3).stderr
    cli.start("up", APP)
    assert cli("result", "t").stdout == "orders: found a\n"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["run", "app.py", "hello"], 2, "TEAMBUS_MODEL"),
        (["run", "app.py", "  "], 2, "empty"),
        (["run", "missing.py", "hello"], 2, "no file missing.py"),
        (["run", "missing", "hello"], 2, "no module 'missing'"),
        (["run", "app.py:teem", "hello"], 2, "The teams in app.py:teem are: team"),
        (["run", "broken.py", "hello"], 2, "broken.py, line 2): ModuleNotFoundError"),
        (["run", "eager.py", "hello"], 2, "__main__"),
        (["worker", "app.py"], 2, "--agent: triage, sums"),
        (["submit", "desk"], 2, "--file"),
        (["submit", "desk", "hello"], 3, "teambus up"),
        (
            ["submit", "desk", "hello", "--nats", "nats://127.0.0.1:{closed}"],
            3,
            "Cannot use the bus at nats://127.0.0.1",
        ),
        (["agents", "--nats", "http://127.0.0.1"], 2, "not a NATS address"),
    ],
)
def test_a_mistake_gets_one_line_with_its_cause_and_remedy(cli, arguments, status, said):
    cli.write("app.py", NEEDS_A_MODEL)
    cli.write("broken.py", "\nimport no_such_package")
    cli.write("eager.py", NEEDS_A_MODEL + "team.print_response('hello')")
    done = cli(*(argument.format(closed=free_port()) for argument in arguments), status=status)
    assert said in done.stderr and done.stderr.count("\n") == 1 and done.stdout == ""


def test_a_wrong_model_url_fails_the_task_and_names_the_url(cli, bus):
    url = f"http://127.0.0.1:{free_port()}/v1"
    done = cli(
        "run", cli.write("app.py", NEEDS_A_MODEL), "hello", env={"TEAMBUS_MODEL": "m", "OPENAI_BASE_URL": url}, status=1
    )
    assert url in done.stderr and "Traceback" not in done.stderr


def test_tasks_and_events(cli, bus, ledger):
    cli.start("up", APP)
    assert "Its teams are: desk" in cli("submit", "dsek", "hello", status=3).stderr
    assert (
        "teambus result --wait t"
        in cli("submit", "desk", "orders hold:a", "--id", "t", "--timeout", 0.1, status=4).stderr
    )
    assert "different message" in cli("submit", "desk", "other", "--id", "t", status=2).stderr
    following = cli.start("events", "desk", "--follow", ready="orders hold:a")
    cli("cancel", "t")
    following.wait_for("cancelled")
    later = cli("submit", "desk", "orders lookup:b", "--session", "s", "--detach").stdout.strip()
    assert cli.json("result", later, "--wait")[0]["content"] == "orders: found b"

    assert [(row["task_id"], row["status"]) for row in cli.json("tasks")] == [(later, "done"), ("t", "cancelled")]
    assert [row["task_id"] for row in cli.json("tasks", "desk", "--search", "HOLD")] == ["t"]
    transfers = [event for event in cli.json("events", "desk", "--session", "s") if event["type"] == "transfer"]
    assert [(e["task_id"], e["from_agent"], e["to_agent"]) for e in transfers] == [
        (later, "triage", "orders"),
        (later, "orders", "triage"),
    ]
    assert "'nope'" in cli("result", "nope", status=2).stderr


def test_session_commands(cli, bus, ledger):
    cli.start("up", APP)
    cli("submit", "desk", "hello", "--session", "s", "--id", "t")
    assert cli("session", "switch", "desk", "s", "orders").stdout == "orders\n"
    [shown] = cli.json("session", "show", "desk", "s")
    assert (shown["agent_name"], [message["role"] for message in shown["history"]]) == ("orders", ["user", "assistant"])
    assert cli("session", "back", "desk", "s").stdout == "triage\n"
    cli("session", "emit", "desk", "s", "A note")
    assert json.loads(cli("session", "export", "desk", "s").stdout.splitlines()[-1])["content"] == "A note"
    fork = cli("session", "fork", "desk", "s", "--at", "t").stdout.strip()
    cli("session", "delete", "desk", "s")
    assert [row["session_id"] for row in cli.json("session", "list")] == [fork]
    assert "triage: triage heard hello" in cli("session", "show", "desk", fork).stdout
    assert "no session 's'" in cli("session", "switch", "desk", "s", "orders", status=2).stderr


def test_a_file_of_tasks_gives_results_in_order_and_a_rerun_repeats_nothing(cli, bus, ledger):
    cli.start("up", APP)
    rows = ["Message;Session;ID", "orders hold:slow;;first", *(f"orders lookup:{n};s{n % 3};" for n in range(20))]
    file = cli.write("tasks.csv", "\r\n".join(rows))
    cut_short = cli.start("submit", "desk", "--file", file, "--batch", "b", "--concurrency", 4, ready=None)
    wait_until(lambda: len(ledger.find("lookup")) == 20)
    cut_short.kill()
    ledger.release("slow")

    results = cli.json("submit", "desk", "--file", file, "--batch", "b")
    assert [result["content"] for result in results] == [
        "orders: held slow",
        *(f"orders: found {n}" for n in range(20)),
    ]
    assert len(ledger.find("lookup")) == 20
    assert [int(row["tag"]) for row in ledger.find("lookup") if int(row["tag"]) % 3 == 0] == list(range(0, 20, 3))
    assert cli("submit", "desk", "--file", file, "--batch", "other").stdout.count("\n") == 21
    assert len(ledger.find("lookup")) == 40

    bad = cli.write("bad.jsonl", '{"message": "orders lookup:x"}\n{"message": ""}')
    assert "ine 2" in cli("submit", "desk", "--file", bad, status=2).stderr and not ledger.find(
        "model", "orders lookup:x"
    )


def test_doctor_names_each_failure_with_its_remedy(cli, bus, ledger):
    cli.start("coordinator", APP)
    cli.start("worker", APP, "--agent", "orders")
    with ModelServer(in_turn(Calls(("get_weather", {"city": "Oslo"})), "It is sunny.")) as server:
        model = {"TEAMBUS_MODEL": "m", "OPENAI_BASE_URL": server.url}
        found = {row["check"]: row for row in cli.json("doctor", env=model, status=3)}
        no_tools = cli("doctor", env=model | {"TEAMBUS_NAMESPACE": "empty"}, status=1).stdout
    assert {found[check]["status"] for check in ("bus", "desk coordinator", "desk agent orders", "model")} == {"ok"}
    assert found["disk sync"]["status"] == "warning"
    assert "teambus worker APP --agent billing" in found["desk agent billing"]["detail"]
    assert "made no usable tool call" in no_tools
