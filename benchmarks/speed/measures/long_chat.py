"""What one long conversation of real size sends its model, and whether its start still gets there."""

from benchmarks.speed import real_job
from benchmarks.speed.bus import Bus
from benchmarks.speed.deployment import THIS_TREE, Build
from benchmarks.speed.figures import Findings, Row, number
from benchmarks.speed.measures.real_size import deploy
from benchmarks.speed.release import released
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage

MOST_MB, MOST_CACHED_MB = 40, 10
CACHED_PRICE = 0.1
SESSION = "long"


def measure(stage: Stage, sizes: Sizes) -> Findings:
    ours, theirs = (_chat(stage, build, sizes.long_chat) for build in (THIS_TREE, released()))
    title = f"A chat of {sizes.long_chat} tasks"

    def megabytes(what: str, key: str, limit: float | None = None) -> Row:
        figure = f"{number(ours[key])} MB, against {number(theirs[key])} MB for the last release"
        return Row(f"{title}: {what}", figure, *((f"at most {limit} MB", ours[key] <= limit) if limit else ()))

    reached = f"{'yes' if ours['remembers'] else 'no'}; for the last release, {'yes' if theirs['remembers'] else 'no'}"
    rows = [
        megabytes(f"sent to the model, with its {ours['summaries']} requests for summaries", "sent", MOST_MB),
        megabytes("with any repeated prefix priced at a tenth", "priced", MOST_CACHED_MB),
        megabytes("if only a whole earlier request counts as such a prefix", "priced_strictly"),
        Row(f"{title}: a fact of the third is in each request of the last", reached, "yes", bool(ours["remembers"])),
    ]
    return Findings(rows, {"ours": ours, "released": theirs})


def _chat(stage: Stage, build: Build, tasks: int) -> dict[str, float]:
    model = Model(stage, "--real-size", "--prefixes")
    team = deploy(stage, model, Bus(stage), build)
    team.run(1, tasks=2, session=SESSION)
    team.run(1, tasks=1, session=SESSION, remark=real_job.FACT)
    team.run(1, tasks=tasks - 4, session=SESSION)
    before = model.counts()
    last = team.run(1, tasks=1, session=SESSION)
    counts = model.counts()

    def priced(repeated: int) -> float:
        return (counts.request_bytes - repeated * (1 - CACHED_PRICE)) / 1e6

    return {
        "sent": counts.request_bytes / 1e6,
        "priced": priced(counts.repeated_bytes),
        "priced_strictly": priced(counts.repeated_request_bytes),
        "summaries": counts.summaries,
        "remembers": counts.calls_with_fact - before.calls_with_fact == last.model_calls,
    }
