"""Tools that search the web and read its pages."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

import anyio

from teambus_protocol.schema.errors import InvalidInput, MissingExtra, ToolError
from teambus_protocol.schema.limits import check_count, check_seconds
from teambus_protocol.schema.text import one_line
from teambus_worker.documents.charsets import decode
from teambus_worker.documents.document import Unreadable
from teambus_worker.documents.markup import html_sections
from teambus_worker.documents.pdf import read_pdf
from teambus_worker.tools.options import tool
from teambus_worker.tools.toolset import ToolSet
from teambus_worker.toolsets.addresses import AddressRule

if TYPE_CHECKING:
    from teambus_worker.toolsets.download import Download

_PAGE_CHARS = 12_000


class WebToolSet(ToolSet):
    """Searches through ddgs, and fetches public pages as text.

    Args:
        engines: The ddgs engines that queries are sent to, separated by commas, or "auto" for all of them.
        max_results: Results of one search.
        allow: Host names, addresses and networks that may be fetched although they are not public.
        timeout: Seconds for one search or one download.
        max_bytes: How much of a page is downloaded, counted after decompression.
    """

    def __init__(
        self,
        name: str = "web",
        *,
        engines: str = "duckduckgo",
        max_results: int = 5,
        allow: Iterable[str] = (),
        timeout: float = 20,
        max_bytes: int = 5_000_000,
    ) -> None:
        super().__init__(name)
        if not (find_spec("ddgs") and find_spec("trafilatura")):
            raise MissingExtra.of(type(self).__name__, "web")
        check_count("max_results", max_results)
        check_count("max_bytes", max_bytes)
        check_seconds("timeout", timeout)
        self._engines = engines
        self._max_results = max_results
        self._rule = AddressRule(allow)
        self._timeout = timeout
        self._max_bytes = max_bytes

    async def open(self) -> None:
        from ddgs.engines import ENGINES

        # Given a name that it does not know, ddgs would send the query to every engine.
        known = {"auto", *ENGINES["text"]}
        if unknown := {engine.strip() for engine in self._engines.split(",")} - known:
            raise InvalidInput(f"ddgs has no engine {min(unknown)!r}. Set engines= to: {', '.join(sorted(known))}.")

    @tool(idempotent=True)
    async def search_web(self, query: str) -> str:
        """Search the web. Returns the title, URL and a short extract of each result."""
        if not query.strip():
            raise ToolError("The query is empty. Give a few words to search for.")
        with anyio.move_on_after(self._timeout):
            return await anyio.to_thread.run_sync(self._search, query, abandon_on_cancel=True)
        raise ToolError(f"The search took over {self._timeout:g} s. Try again.")

    @tool(idempotent=True)
    async def fetch_page(self, url: str, start: int = 0) -> str:
        """Read a web page as text.

        Args:
            url: The page's address.
            start: The character to start at, to read on in a long page.
        """
        from teambus_worker.toolsets.download import download

        page = await download(url.strip(), self._rule, self._max_bytes, self._timeout)
        try:
            text = await anyio.to_thread.run_sync(_readable, page, abandon_on_cancel=True)
        except (Unreadable, MissingExtra) as error:
            raise ToolError(f"Cannot read {url}. {error}") from None
        if not text.strip():
            return "The page has no text. It may need JavaScript; try another page."
        start = max(start, 0)
        end = start + _PAGE_CHARS
        if start >= len(text):
            return f"[The page ends at character {len(text)}.]"
        if end < len(text):
            return f"{text[start:end]}\n[The page has {len(text)} characters. To go on, fetch it with start={end}.]"
        return text[start:] + ("" if page.whole else f"\n[Only the first {self._max_bytes:,} bytes were downloaded.]")

    def _search(self, query: str) -> str:
        from ddgs import DDGS
        from ddgs.exceptions import DDGSException

        try:
            client = DDGS(timeout=max(1, round(self._timeout)))
            results = client.text(query, max_results=self._max_results, backend=self._engines)
        except DDGSException as error:
            # ddgs reports an engine that turns us away in the same words as a query with no matches.
            if str(error).startswith("No results"):
                return "No results. Try other words. If that fails too, the search engine is refusing requests."
            raise ToolError(f"The search failed: {one_line(str(error), 300)}. Try again later.") from None
        return "\n\n".join(f"{r['title']}\n{r['href']}\n{one_line(r['body'], 500)}" for r in results)


class DuckDuckGo(WebToolSet):
    """`WebToolSet` under the name of its default engine."""


def _readable(page: "Download") -> str:
    if page.body.startswith(b"%PDF-"):
        if not page.whole:
            raise ToolError("The PDF is over the download limit. Try another source.")
        return "\n\n".join(section.text for section in read_pdf(page.body).sections)
    is_html = "html" in page.content_type or page.body.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html"))
    text = decode(page.body, page.charset)
    if text is None:
        raise ToolError(f"That is {page.content_type}, not text. Only pages, text and PDF can be read.")
    if not is_html:
        return text
    import trafilatura

    # trafilatura looks for an article, and may find none in a listing or a very short page.
    article = trafilatura.extract(text, output_format="markdown", include_links=True, include_comments=False)
    return article or "\n\n".join(f"{section.place}\n{section.text}".strip() for section in html_sections(text))
