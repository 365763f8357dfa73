"""The commands' names, and the exit status of each kind of error. A command imports what it needs when it runs."""

import atexit
import gc
import os
import sys

import typer

from teambus.cli import approvals, chat, doctor, serving, sessions, tasks, teams, web
from teambus.cli.console import Nats, say
from teambus_protocol.schema.errors import InvalidInput, TeambusError, Unavailable, WaitTimeout

_GROUPS = (
    ("team", "See and change a running team's members.", teams.COMMANDS),
    ("session", "See and steer conversations.", sessions.COMMANDS),
)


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

    commands = (
        *(serving.init, serving.run, serving.up, serving.coordinator, serving.worker),
        *(tasks.submit, tasks.result, tasks.cancel, tasks.tasks, tasks.events, chat.chat),
        *(approvals.approvals, approvals.approve, approvals.deny, teams.agents, doctor.doctor, web.web),
    )
    # typer inspects every command that it is given, which takes longer than some of them run.
    chosen = [command for command in commands if command.__name__ in sys.argv[1:2]]
    for command in chosen or commands:
        app.command()(command)
    for name, about, subcommands in () if chosen else _GROUPS:
        app.add_typer(group := _group(about), name=name)
        for subcommand, function in subcommands.items():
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
