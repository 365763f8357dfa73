"""The main program of a child process. Its job comes by pickle from its launcher, on a socket of its own."""

import os
import pickle
import socket
import sys
import traceback
from typing import Any, BinaryIO

from setproctitle import setproctitle

from teambus.client import locate
from teambus.local import jobs, loop
from teambus.local.importing import importing
from teambus.local.pickling import load_job
from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.errors import TeambusError
from teambus_protocol.schema.text import one_line
from teambus_protocol.telemetry.logs import log


def main(parent: socket.socket) -> int:
    status = 0
    sys.breakpointhook = _explain_breakpoint
    try:
        with parent.makefile("rb") as orders:
            job, settings = _read(orders)
        loop.run(_serve(job, settings, parent))
    except EOFError:  # The launcher gave up before it had a job for us.
        pass
    except Exception as error:
        if not isinstance(error, TeambusError):
            traceback.print_exc()
        status, said = 1, str(error) if isinstance(error, TeambusError) else f"{type(error).__name__}: {error}"
        if parent.fileno() == -1:
            log().error(said)
        else:
            parent.sendall(said.encode(errors="replace"))
    sys.stdout.flush()
    sys.stderr.flush()
    return status


def _explain_breakpoint(*args: Any, **options: Any) -> None:
    """pdb has no terminal here, and would fail the call. A debugger that PYTHONBREAKPOINT names may need none."""
    if os.environ.get("PYTHONBREAKPOINT"):
        sys.__breakpointhook__(*args, **options)
        return
    caller = sys._getframe(1)
    log().warning(
        "breakpoint() is skipped, since this agent's process has no terminal. Pass processes=False to the team",
        at=f"{caller.f_code.co_filename}:{caller.f_lineno}",
    )


def _read(orders: BinaryIO) -> tuple[jobs.Job, Settings]:
    label, sys.path[:], sys.argv[:], folder, environment, settings = pickle.load(orders)
    setproctitle(f"teambus {one_line(label)}")
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    locate.in_use.append(settings)
    with importing():
        return load_job(orders), settings


async def _serve(job: jobs.Job, settings: Settings, parent: socket.socket) -> None:
    def ready() -> None:
        jobs.settle_memory()
        parent.sendall(b"ready")
        parent.shutdown(socket.SHUT_WR)
        parent.close()

    await jobs.serve_as_process(job, settings, ready)
