"""The commands' names, and the exit status of each kind of error. Only the chosen command's module is imported."""

import atexit
import gc
import importlib
import os
import sys

import typer

from teambus.cli.console import Nats, say
from teambus.local.forks import early_forks
from teambus_protocol.schema.errors import InvalidInput, TeambusError, Unavailable, WaitTimeout

_COMMANDS = {
    "serving": ("init", "run", "up", "coordinator", "worker"),
    "tasks": ("submit", "result", "cancel", "retry", "send", "tasks", "events"),
    "model_calls": ("inspect",),
    "replay": ("replay",),
    "chat": ("chat",),
    "waits": ("approvals", "approve", "deny", "questions", "answer"),
    "teams": ("agents",),
    "triggers": ("triggers",),
    "usage": ("usage",),
    "doctor": ("doctor",),
    "web": ("web",),
    "mcp": ("mcp",),
}
_GROUPS = {"team": "See and change a running team's members.", "session": "See and steer conversations."}


def _group(about: str) -> typer.Typer:
    return typer.Typer(
        help=about, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )


def build() -> typer.Typer:
    app = _group("Teams of language-model agents, a process each, on NATS. APP is file.py[:name] or module[:name].")

    @app.callback(invoke_without_command=True)
    def common(nats: Nats = None, version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
        if version:
            from importlib import metadata

            print(metadata.version("teambus"))
        if nats:
            os.environ["NATS_URL"] = nats

    commands = {name: module for module, names in _COMMANDS.items() for name in names}
    chosen = [name for name in (*commands, *_GROUPS) if name in sys.argv[1:2]]
    if chosen in (["run"], ["up"]):
        early_forks()
    for name in chosen or (*commands, *_GROUPS):
        module = importlib.import_module(f"teambus.cli.{commands.get(name, f'{name}s')}")
        if name in commands:
            app.command()(getattr(module, name))
        else:
            app.add_typer(group := _group(_GROUPS[name]), name=name)
            for subcommand, function in module.COMMANDS.items():
                group.command(subcommand)(function)
    return app


def main() -> None:
    gc.set_threshold(20_000, 20, 20)  # Collecting is a tenth of a short command's time, and frees nothing yet.
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        build()(prog_name="teambus")
    except TeambusError as error:
        say(f"teambus: {error}")
        statuses = {InvalidInput: 2, Unavailable: 3, WaitTimeout: 4}
        sys.exit(next((status for kind, status in statuses.items() if isinstance(error, kind)), 1))
