"""A late task of one session against an early one, with the session in memory and on its first load."""

from statistics import mean

from benchmarks.speed.deployment import Deployment
from benchmarks.speed.figures import Findings, Row, in_turn, number, ratio_row
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import Window

Windows = dict[str, list[Window]]


def measure(stage: Stage, sizes: Sizes) -> Findings:
    """Two sessions take turns: warm for the tasks up to the one named, and after a restart for those that follow."""
    team = Deployment(stage, Model(stage))
    lengths = {"old": sizes.old_session, "young": sizes.young_session}
    for session, length in lengths.items():
        team.run(1, tasks=length - sizes.neighbours, session=session)

    warm: Windows = {session: [] for session in lengths}
    for session in in_turn(list(lengths), sizes.neighbours):
        warm[session].append(team.run(1, tasks=1, session=session))

    loaded: Windows = {session: [] for session in lengths}
    for count, session in enumerate(in_turn(list(lengths), sizes.neighbours)):
        if count % len(lengths) == 0:
            team.restart_coordinator()
            team.run(1, tasks=3)  # Other sessions pay for the new process's first steps.
        loaded[session].append(team.run(1, tasks=1, session=session))

    title = f"CPU of task {sizes.old_session:,} of a session, against task {sizes.young_session:,}"
    rows = [_row(title, warm), _row(f"{title}, on first load after a restart", loaded)]
    return Findings(rows, {"warm": warm, "first_load": loaded})


def _row(title: str, windows: Windows) -> Row:
    """Means, because a median would leave out the tasks that write a snapshot."""

    def means(quantity: str) -> list[float]:
        return [mean(getattr(window, quantity) for window in windows[session]) for session in ("old", "young")]

    def both(quantity: str) -> str:
        return " against ".join(map(number, means(quantity)))

    detail = (
        f"{both('cpu_ms')} ms, as means of {len(windows['old'])} tasks; "
        f"latency {both('latency_ms')} ms; {both('messages_per_call')} messages in a model call"
    )
    return ratio_row(title, *means("cpu_ms"), detail, "at most", 1.5)
