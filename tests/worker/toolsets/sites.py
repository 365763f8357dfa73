"""Stand-ins for the web, on loopback."""

from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def serving(handler):
    """Gives the port."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def results_page(results):
    """Titles, URLs and extracts, in the markup that ddgs reads from DuckDuckGo."""
    items = "".join(
        f'<div class="body"><h2>{title}</h2><a href="{url}">{text}</a></div>' for title, url, text in results
    )
    return web.Response(text=f"<html><body>{items}</body></html>", content_type="text/html")
