import gzip
from types import SimpleNamespace

import anyio
import pytest
from aiohttp import web
from ddgs.engines.duckduckgo import Duckduckgo

from teambus_protocol.schema.errors import InvalidInput, MissingExtra, ToolError
from teambus_worker.toolsets.web import DuckDuckGo, WebToolSet
from tests.worker.knowledge.documents import pdf
from tests.worker.toolsets.calling import opened
from tests.worker.toolsets.sites import results_page, serving

STORY = "The harbour froze in January, and the ferries stayed at their moorings for six weeks. " * 5
PAGES = {
    "/article": (
        "text/html",
        f"<html><script>track()</script><nav>Home</nav><article><p>{STORY}</p></article></html>".encode(),
    ),
    "/short": ("text/html; charset=koi8-r", "<p>Привет</p>".encode("koi8-r")),
    "/long": ("text/plain", b"a" * 12_000 + b"the end"),
    "/json": ("application/json", b'{"a": 1}'),
    "/paper": ("application/pdf", pdf("Tides are caused by the moon.")),
    "/broken": ("application/pdf", b"%PDF-1.4 and no more"),
    "/image": ("image/png", b"\x89PNG\0\0\0\0\0\0"),
    "/empty": ("text/html", b"<html><script>draw()</script></html>"),
}


@pytest.fixture
async def site(monkeypatch):
    seen = []

    async def handle(request):
        seen.append(request.path)
        match request.path:
            case "/search":
                query = (await request.post())["q"]
                return results_page([(f"{query} {n}", f"https://example.com/{n}", "An extract") for n in range(9)])
            case "/redirect":
                return web.Response(status=302, headers={"Location": request.query.get("to", "/redirect")})
            case "/bomb":
                return web.Response(body=gzip.compress(b"a" * 20_000_000), headers={"Content-Encoding": "gzip"})
            case "/drip":
                await (response := web.StreamResponse()).prepare(request)
                while True:
                    await response.write(b"a")
                    await anyio.sleep(0.05)
            case path if path in PAGES:
                return web.Response(headers={"Content-Type": PAGES[path][0]}, body=PAGES[path][1])
        return web.Response(status=404)

    async with serving(handle) as port:
        monkeypatch.setattr(Duckduckgo, "search_url", f"http://127.0.0.1:{port}/search")
        yield SimpleNamespace(port=port, url=f"http://127.0.0.1:{port}", seen=seen)


async def fetch(url, start=0, allow=("127.0.0.1",), **options):
    async with opened(WebToolSet("web", allow=allow, **options)) as call:
        return await call("fetch_page", url=url, start=start)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/article", STORY.strip()),
        ("/redirect?to=/short", "Привет"),
        ("/json", '{"a": 1}'),
        ("/paper", "Tides are caused by the moon."),
        ("/empty", "The page has no text. It may need JavaScript; try another page."),
    ],
)
async def test_a_page_comes_as_readable_text(site, path, text):
    assert await fetch(site.url + path) == text


async def test_a_long_page_is_read_in_parts(site):
    assert (await fetch(f"{site.url}/long")).endswith("start=12000.]")
    assert await fetch(f"{site.url}/long", start=12_000) == "the end"


async def test_the_size_limit_counts_decompressed_bytes(site):
    assert await fetch(f"{site.url}/bomb", max_bytes=10) == "a" * 10 + "\n[Only the first 10 bytes were downloaded.]"


async def test_the_time_limit_covers_a_body_that_never_ends(site):
    with pytest.raises(ToolError, match="did not arrive within"):
        await fetch(f"{site.url}/drip", timeout=0.3)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/absent", "404"),
        ("/image", "image/png, not text"),
        ("/broken", "damaged"),
        ("/redirect", "10 redirects"),
        ("/redirect?to=file:///absent", "http or https"),
        (":port", "no valid address"),
    ],
)
async def test_a_failure_is_explained(site, path, message):
    with pytest.raises(ToolError, match=message):
        await fetch(site.url + path)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f000001", "[::ffff:127.0.0.1]"])
async def test_loopback_is_refused_however_it_is_spelled(site, host):
    with pytest.raises(ToolError, match=r"not a public address|Cannot fetch"):
        await fetch(f"http://{host}:{site.port}/json", allow=())
    assert site.seen == []


async def test_a_redirect_cannot_lead_to_a_refused_address(site):
    with pytest.raises(ToolError, match="not a public address"):
        await fetch(f"http://localhost:{site.port}/redirect?to={site.url}/json", allow=["localhost"])
    assert site.seen == ["/redirect"]


async def test_a_search_lists_titles_urls_and_extracts(site):
    async with opened(DuckDuckGo(max_results=2)) as call:
        assert await call("search_web", query="tides") == (
            "tides 0\nhttps://example.com/0\nAn extract\n\ntides 1\nhttps://example.com/1\nAn extract"
        )
        assert call.idempotent == {"search_web", "fetch_page"}


async def test_a_search_with_no_results_says_what_to_try(site, monkeypatch):
    monkeypatch.setattr(Duckduckgo, "search_url", f"{site.url}/absent")
    async with opened(DuckDuckGo()) as call:
        assert "Try other words" in await call("search_web", query="tides")


async def test_a_misspelled_engine_is_refused_before_any_query_is_sent():
    with pytest.raises(InvalidInput, match="duckduckgo"):
        await WebToolSet(engines="duckduck").open()


def test_without_the_extra_the_install_command_is_given(monkeypatch):
    monkeypatch.setattr("teambus_worker.toolsets.web.find_spec", lambda _: None)
    with pytest.raises(MissingExtra, match=r"teambus\[web\]"):
        DuckDuckGo()
