"""The page's files, served from the package."""

from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

_FOLDER = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def routes() -> list[web.RouteDef]:
    """One route for each file, so that no request ever names a path on disk."""
    return [
        web.get("/" if file.name == "index.html" else f"/static/{file.relative_to(_FOLDER).as_posix()}", _serving(file))
        for file in _FOLDER.rglob("*")
        if file.suffix in _TYPES
    ]


def _serving(file: Path) -> Handler:
    body = file.read_bytes()

    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=_TYPES[file.suffix], charset="utf-8")

    return handle
