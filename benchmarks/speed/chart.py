"""The comparison as an SVG: a panel for each quantity, a bar to each median, and a whisker over its range."""

from collections.abc import Iterator, Sequence
from html import escape
from statistics import median

from benchmarks.speed.deployment import NAME
from benchmarks.speed.figures import Series, number

WIDTH, MARGIN, LABELS, VALUES = 720, 20, 170, 50
HEADING, ROW, BAR, GAP = 28, 24, 16, 18

# It has a background of its own, because the page's theme need not be the one that the browser prefers.
STYLE = """
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 } .note { fill: #59636e; font-weight: 400 }
.paper { fill: #ffffff } .ours { fill: #2f81f7 } .peer { fill: #afb8c1 } .range { stroke: #1f2328; fill: none }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 }
  .paper { fill: #0d1117 } .peer { fill: #545d68 } .range { stroke: #e6edf3 }
}
"""


def chart(series: Sequence[Series]) -> str:
    shapes, top = [], MARGIN
    for one in series:
        shapes += _panel(one, top)
        top += HEADING + ROW * len(one.samples) + GAP
    height = top + MARGIN + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        'role="img">',
        f"<title>{NAME} beside other frameworks</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="paper" width="{WIDTH}" height="{height}" rx="8"/>',
        *shapes,
        f'<text class="note" x="{MARGIN}" y="{top + 8}">Bars are medians. Whiskers span all rounds.</text>',
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def _panel(series: Series, top: int) -> Iterator[str]:
    left = MARGIN + LABELS
    scale = (WIDTH - left - VALUES - MARGIN) / max(map(max, series.samples.values()))
    yield (
        f'<text class="strong" x="{MARGIN}" y="{top + 13}">{escape(series.title)}'
        f'<tspan class="note" dx="10">{series.better} is better</tspan></text>'
    )
    ranked = sorted(series.samples.items(), key=lambda item: median(item[1]), reverse=series.better == "higher")
    for place, (name, samples) in enumerate(ranked):
        middle = top + HEADING + ROW * place + BAR // 2
        low, high = left + min(samples) * scale, left + max(samples) * scale
        bar, weight = ("ours", ' class="strong"') if name == NAME else ("peer", "")
        length = median(samples) * scale
        yield f'<text{weight} x="{left - 10}" y="{middle + 4}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect class="{bar}" x="{left}" y="{middle - BAR // 2}" width="{length:.1f}" height="{BAR}" rx="2"/>'
        yield f'<path class="range" d="M{low:.1f} {middle - 4}v8m0 -4H{high:.1f}m0 -4v8"/>'
        yield f'<text{weight} x="{high + 8:.1f}" y="{middle + 4}">{number(median(samples))}</text>'
