import contextlib
import json
import os
import pty
import re
import select
import sys
from pathlib import Path

from tests.support.commands import PATIENCE, wait_until
from tests.support.model_server import Calls, ModelServer, failure

# Set the title, clear the screen (in 7 and in 8 bits), rub out, return, and write right to left.
HOSTILE = "[\x1b]0;title\x07 \x1b[9J \x9b9J \x08\x7f \rover \u202eend]"
RAW = re.compile("\x1b]0|\x1b\\[9J|[\x07\x08\x7f\x9b\u202e]|\rover")

APP = """
    from teambus import Agent, Team, ToolContext, tool

    def note(text: str, context: ToolContext) -> str:
        context.context[text] = text
        return text

    def crash(text: str) -> str:
        raise RuntimeError(text)

    @tool(approval=True)
    def send(text: str) -> str:
        return text

    team = Team([Agent("clerk", model="clerk", tools=[note, crash, send])], model="leader", name="desk")
"""


def reply(body):
    """Puts the text wherever a model can: answers, delegations, tools' names and arguments, and errors."""
    asked = next(message["content"] for message in body["messages"] if message["role"] == "user")
    if asked == "fail":
        return failure(400, HOSTILE)
    if body["messages"][-1]["role"] == "tool":
        return HOSTILE
    if body["model"] == "leader":
        task = {"member_id": "clerk", "task_description": HOSTILE + asked}
        return Calls(("transfer_task_to_member", task), content=HOSTILE)
    if "approve this" in asked:
        return Calls(("send", {"text": HOSTILE}))
    calls = [(name, {"text": HOSTILE}) for name in ("note", "crash", HOSTILE)]
    return Calls(*calls, ("note", {HOSTILE: 1}), ("note", HOSTILE), content=HOSTILE)


def on_a_terminal(cli, *arguments, env):
    ours, theirs = pty.openpty()
    options = {"cwd": cli.folder, "env": cli.environment(env | {"TERM": "xterm"}), "stdout": theirs, "stderr": theirs}
    with Path(os.devnull).open() as nothing:
        process = cli.launch([sys.executable, "-P", "-m", "teambus", *arguments], stdin=nothing, **options)
    os.close(theirs)
    shown = b""
    try:
        with contextlib.suppress(OSError):  # How Linux says that the other side has closed.
            while select.select([ours], [], [], PATIENCE)[0] and (more := os.read(ours, 1 << 16)):
                shown += more
        wait_until(lambda: process.poll() is not None, f"{arguments} to end, after {shown.decode()}")
    finally:
        process.kill()
        process.wait()
        os.close(ours)
    return shown.decode()


def test_a_run_shows_a_models_control_characters_as_escapes(bus, cli):
    with ModelServer(reply) as models:
        env = {"OPENAI_BASE_URL": models.url, "TEAMBUS_LOG": "debug"}
        shown = on_a_terminal(cli, "run", cli.write("app.py", APP), "hello", env=env)
    assert r"[\x1b]0;title\x07 \x1b[9J \x9b9J" in shown
    assert not RAW.findall(shown)


def test_no_command_prints_a_models_control_characters(bus, cli):
    def shown(*arguments):
        text = on_a_terminal(cli, *arguments, env={})
        assert "title" in text, f"{arguments} did not show the model's text: {text}"
        assert not RAW.findall(text), arguments
        return text

    with ModelServer(reply) as models:
        up = cli.start("up", cli.write("app.py", APP), env={"OPENAI_BASE_URL": models.url, "TEAMBUS_LOG": "debug"})
        piped = cli("submit", "desk", "hello", "--session", "s", "--id", "t")
        assert "title" in piped.stdout and "title" in piped.stderr
        assert not RAW.findall(piped.stdout + piped.stderr)
        shown("submit", "desk", "fail")
        shown("submit", "desk", "--file", cli.write("tasks.txt", "hello\nfail\n"))
        cli("submit", "desk", "approve this", "--detach")
        up.wait_for("approval requested")
        for command in (("result", "t"), ("events", "desk"), ("session", "show", "desk", "s"), ("approvals",)):
            shown(*command)
            assert json.loads(shown(*command, "--json").splitlines()[0])
        assert json.loads(shown("submit", "desk", "hello", "--json").splitlines()[-1])["content"] == HOSTILE
    assert "title" in up.output
    assert not RAW.findall(up.output)
