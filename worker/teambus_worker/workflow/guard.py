"""Noticing that a workflow's function uses the network, a thread or a process through a blocking library.

Such code goes past the event loop. Python tells of most of it in audit events, and of the rest only to a profiler.
"""

import _thread
import contextlib
import functools
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

_AUDITED = {
    **dict.fromkeys(["socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"], "a socket"),
    **dict.fromkeys(["_thread.start_new_thread", "_thread.start_joinable_thread"], "a thread"),
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.fork", "os.posix_spawn"], "another process"),
}
_SENDING = {"socket.send", "socket.sendall", "socket.sendmsg", "_SSLSocket.write"}
_this_thread = threading.local()


@contextlib.contextmanager
def refusing_io(refuse: Callable[[str], NoReturn]) -> Iterator[None]:
    """Meanwhile, I/O in this thread calls `refuse` with the words for what was used."""
    _add_audit_hook()
    _this_thread.refuse = refuse
    sys.setprofile(_look_at_call)
    try:
        yield
    finally:
        sys.setprofile(None)
        _this_thread.refuse = None


@functools.cache
def _add_audit_hook() -> None:
    def look_at_event(event: str, _arguments: tuple[Any, ...]) -> None:
        if event in _AUDITED and (refuse := getattr(_this_thread, "refuse", None)):
            refuse(_AUDITED[event])

    sys.addaudithook(look_at_event)


def _look_at_call(_frame: object, event: str, called: Any) -> None:
    """No audit event tells of sending on a connection that is already open, nor, in Python 3.11, of a new thread."""
    if event != "c_call":
        return
    if called is _thread.start_new_thread:
        _this_thread.refuse("a thread")
    # An event loop wakes itself through a pair of Unix sockets.
    elif called.__qualname__ in _SENDING and getattr(called.__self__, "family", None) != socket.AF_UNIX:
        _this_thread.refuse("a socket")
