"""The page in Chromium: how soon the overview and each list open, and how smoothly a long chat streams."""

import itertools
import re
import shutil
import time
from statistics import median, quantiles
from urllib.parse import urlencode

from playwright.sync_api import Page, sync_playwright

from benchmarks.speed import job
from benchmarks.speed.bus import Bus
from benchmarks.speed.deployment import TEAMBUS
from benchmarks.speed.figures import Row, spread
from benchmarks.speed.job import Failed
from benchmarks.speed.stage import Stage

ALLOWED_MS, ALLOWED_FRAME_MS = 1000, 50
OFFLINE = [
    "--no-sandbox",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
TIME_FRAMES = """() => {
  window.frameTimes = [];
  const note = (at) => { frameTimes.push(at); requestAnimationFrame(note); };
  requestAnimationFrame(note);
}"""


def measure_page(stage: Stage, bus: Bus, oldest_task: str, chat_messages: int) -> list[Row]:
    """Each filter that few tasks pass must find ones that are older than all the others."""
    lists = [
        *(("overview", given) for given in ({"days": "1"}, {"days": "90", "by": "agents"})),
        *((view, {}) for view in ("tasks", "sessions", "approvals")),
        *((view, given) for view in ("tasks", "sessions") for given in ({"team": job.TEAM}, {"team": "refunds"})),
        *((view, {"label": "customer=42"}) for view in ("tasks", "sessions")),
        *(("tasks", {"status": status}) for status in ("done", "failed", "went_wrong", "waiting", "scheduled")),
        *((view, {"user": "ann"}) for view in ("tasks", "sessions")),
        ("tasks", {"warning": "any"}),
        ("tasks", {"team": "refunds", "session": "chat"}),
        ("tasks", {"q": oldest_task}),
    ]
    web = stage.start("web", [TEAMBUS, "web", "--port", 0, "--no-token"], stage.folder(), **bus.env)
    web.wait_for_log("is ready")
    url = re.search(r"ready on (\S+)", web.log.read_text())[1]
    if not (chromium := shutil.which("chromium")):
        raise Failed("This needs Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        return [*(_open_list(page, url, view, given) for view, given in lists), *_chat(page, url, chat_messages)]


def _open_list(page: Page, url: str, view: str, given: dict[str, str]) -> Row:
    times = []
    for _ in range(5):
        page.goto(f"{url}/#/")
        page.locator(".tile").first.wait_for()
        started = time.perf_counter()
        page.goto(f"{url}/#/{view}?{urlencode(given)}")
        page.wait_for_function("() => document.querySelector('td.main, .approval, .chart')")
        times.append((time.perf_counter() - started) * 1000)
    title = f"The page opens `{view}?{urlencode(given)}`"
    return Row(title, spread(times, "ms"), f"under {ALLOWED_MS:,} ms", median(times) < ALLOWED_MS)


def _chat(page: Page, url: str, messages: int) -> list[Row]:
    """With all of its messages on show, which is the worst case."""
    started = time.perf_counter()
    page.goto(f"{url}/#/chat?team=refunds&session=chat")
    page.locator(".request", has_text=re.compile(f"^chat {messages // 2 - 1}$")).wait_for()
    opened = time.perf_counter() - started
    while (earlier := page.get_by_role("button", name="Show earlier")).count():
        earlier.click()
        page.wait_for_timeout(300)
    page.wait_for_function(f"() => document.querySelectorAll('.request, .answer .markdown').length === {messages}")
    page.get_by_label("Message", exact=True).fill("stream")
    page.keyboard.press("Enter")
    page.locator(".draft").wait_for()
    page.evaluate(TIME_FRAMES)
    page.wait_for_function("() => !document.querySelector('.draft')", polling=250)
    times = page.evaluate("frameTimes")
    frames = [later - earlier for earlier, later in itertools.pairwise(times)]
    slow = quantiles(frames, n=20)[-1]
    figure = f"{median(frames):.0f} ms; {slow:.0f} ms at the 95th percentile, and {max(frames):.0f} ms at worst"
    title = f"A frame while an answer streams, below {messages} messages"
    return [
        Row(f"The page opens a chat of {messages} messages", f"{opened * 1000:.0f} ms"),
        Row(title, figure, f"95% under {ALLOWED_FRAME_MS} ms", slow < ALLOWED_FRAME_MS),
    ]
