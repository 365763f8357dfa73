"""`teambus replay`, and its report."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from teambus.cli.console import AppName, AsJson, Labels, Nats, command, labels_from, print_json, say
from teambus.replay.compare import ReplayRow, TaskRun
from teambus.replay.run import Selection, replay_file, replay_stored
from teambus.serve.app import App
from teambus_protocol.schema.errors import InvalidInput, NotFound
from teambus_protocol.schema.results import NO_USAGE, Usage
from teambus_protocol.schema.text import cut, printable

_NOISE = (
    "A model does not answer the same way twice. To tell its noise from your change, run this command on the "
    "unchanged code too: the tasks that differ there would differ anyway."
)


@command
async def replay(
    app: AppName,
    task: Annotated[str | None, typer.Option(metavar="ID", help="Only this task.")] = None,
    session: Annotated[str | None, typer.Option(metavar="S", help="Only this session's tasks.")] = None,
    label: Labels = None,
    limit: Annotated[int, typer.Option(min=0, help="How many of the latest tasks; 0 is all.")] = 100,
    file: Annotated[Path | None, typer.Option(metavar="F", help="Read a full export, and not the bus.")] = None,
    recorded: Annotated[bool, typer.Option("--recorded", help="Models, too, answer from the log.")] = False,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """Run stored tasks against APP's code, and say what differs. No tool or step runs."""
    if (file or task) and (session or label):
        raise InvalidInput("--session and --label choose among the tasks on a bus. Leave out --file and --task.")
    plan, selection = App(app).plan(), Selection(task, session, labels_from(label), limit)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    shows_bar = sys.stderr.isatty() and not as_json
    with Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        disable=not shows_bar,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        report, counter = _Report(as_json), bar.add_task("Replaying", total=None)

        def take(row: ReplayRow) -> None:
            report.add(row)
            bar.advance(counter)

        if file:
            for row in await replay_file(plan, file, recorded=recorded, task_id=task):
                take(row)
        else:
            await replay_stored(
                plan, nats, selection, recorded=recorded, on_total=lambda n: bar.update(counter, total=n), on_row=take
            )
    if not report.count:
        raise NotFound(f"No such task of {plan.spec.name!r} has begun, so nothing was replayed. See `teambus tasks`.")
    report.sum_up(models_ran=not recorded)
    if report.different:
        raise typer.Exit(1)


class _Report:
    """It prints each row as it comes, and keeps only totals."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self.count = self.different = self._reworded = 0
        self._before = self._after = NO_USAGE

    def add(self, row: ReplayRow) -> None:
        self.count += 1
        self.different += row.verdict == "different"
        self._before, self._after = self._before + row.before.usage, self._after + row.after.usage
        is_reworded = row.verdict == "same" and row.before.content != row.after.content
        self._reworded += is_reworded
        if self._as_json:
            print_json(row)
        elif row.differences or is_reworded:
            _print_row(row)

    def sum_up(self, *, models_ran: bool) -> None:
        same = f"{self.count - self.different} same" + f" ({self._reworded} in other words)" * bool(self._reworded)
        tell = say if self._as_json else print
        tell(f"{self.count} task{'s' * (self.count != 1)}: {same}, {self.different} different.")
        tell(f"Before: {_spent(self._before)}. After: {_spent(self._after)}.")
        if models_ran and self.different:
            tell(_NOISE)


def _print_row(row: ReplayRow) -> None:
    print(printable(f"{row.verdict}: task {row.task_id} in session {row.session_id}\n  > {row.message}"))
    for difference in row.differences:
        print(printable(f"  - {cut(difference, 1000)}"))
    table = Table("", "before", "after")
    table.columns[1].overflow = table.columns[2].overflow = "fold"
    before, after = _cells(row.before), _cells(row.after)
    for name in before:
        if before[name] or after[name]:
            table.add_row(name, *(Text(printable(cut(side[name], 1000))) for side in (before, after)))
    Console().print(table, "")


def _cells(run: TaskRun) -> dict[str, str]:
    return {
        "route": "\n".join(run.route),
        "calls": "\n".join(run.calls),
        "status": f"{run.status}: {run.error.message}" if run.error else run.status,
        "answer": run.content,
        "spent": _spent(run.usage) if run.usage.tokens else "",
    }


def _spent(usage: Usage) -> str:
    return f"{usage.tokens:,} tokens" + ("" if usage.cost is None else f", ${usage.cost:.4f}")
