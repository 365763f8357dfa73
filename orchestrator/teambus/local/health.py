"""`/healthz` for a serving process. It has a thread of its own, so it can say that the event loop is blocked."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from teambus_protocol.schema.errors import InvalidInput

NO_BUS = "the bus is lost, and being reconnected to"


class Health:
    """Each check returns what is wrong, or None. With none, the process is still starting."""

    def __init__(self) -> None:
        self.checks: list[Callable[[], str | None]] = []

    def problem(self) -> str | None:
        return next(filter(None, (check() for check in self.checks)), None) if self.checks else "starting"

    @contextlib.contextmanager
    def served(self, host: str, port: int | None) -> Iterator[None]:
        if port is None:
            yield
            return
        try:
            server = ThreadingHTTPServer((host, port), self._handler())
        except OSError as error:
            remedy = "Choose another --health-port or --health-host."
            raise InvalidInput(f"Cannot listen on port {port} of {host!r}: {error.strerror}. {remedy}") from None
        with server:
            threading.Thread(target=server.serve_forever, name="health", daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        find_problem = self.problem

        class Handler(BaseHTTPRequestHandler):
            timeout = 5

            def do_GET(self) -> None:
                if self.path.partition("?")[0] != "/healthz":
                    return self.send_error(404)
                problem = find_problem()
                self.send_response(503 if problem else 200)
                self.send_header("Content-Type", "text/plain")
                self.end_headers()
                self.wfile.write(f"{problem or 'ok'}\n".encode())
                return None

            def log_message(self, format: str, *args: Any) -> None:
                pass

        return Handler
