"""The main program of a child process. Its job comes by pickle from its parent, on a socket that is its stdin."""

import os
import pickle
import socket
import sys
import traceback
from typing import BinaryIO

import uvloop

from teambus.client import locate
from teambus.local import app, jobs
from teambus.local.pickling import load_job
from teambus_protocol.connect import client_class
from teambus_protocol.errors import TeambusError
from teambus_protocol.logs import log
from teambus_protocol.settings import Settings


def main() -> None:
    parent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    client_class()  # The parent is still starting the bus, so there is time to load this.
    status = 0
    try:
        with parent.makefile("rb") as orders:
            job, settings = _read(orders)
        uvloop.run(_serve(job, settings, parent))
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
    os._exit(status)  # A tool's abandoned thread must not keep the process alive.


def _read(orders: BinaryIO) -> tuple[jobs.Job, Settings]:
    sys.path[:], sys.argv[:], settings = pickle.load(orders)
    locate.in_use.append(settings)
    with app.importing():
        return load_job(orders), settings


async def _serve(job: jobs.Job, settings: Settings, parent: socket.socket) -> None:
    def ready() -> None:
        jobs.settle_memory()
        parent.sendall(b"ready")
        parent.shutdown(socket.SHUT_WR)
        parent.close()

    await jobs.serve(job, settings, jobs.stop_on_signals(), ready)


if __name__ == "__main__":
    main()
