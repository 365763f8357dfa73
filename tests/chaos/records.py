"""The one file that the model, the tools, the client and the fault injector all append to."""

import json
import os
import time
from pathlib import Path


def note(what, /, folder=None, **fields):
    line = json.dumps({"what": what, "at": time.time(), "pid": os.getpid(), **fields})
    with Path(folder or os.environ["CHAOS_FOLDER"], "records").open("a") as file:
        file.write(line + "\n")


def read(folder):
    path = Path(folder, "records")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def mended(task, folder=None):
    """A file that exists once the task, which was planned to fail, may succeed."""
    return Path(folder or os.environ["CHAOS_FOLDER"], f"{task}.mended")


def blocking(pid, folder=None):
    """A file that tells the next tool in that process to block its event loop."""
    return Path(folder or os.environ["CHAOS_FOLDER"], f"{pid}.blocking")


def heard(session, folder=None):
    """A file that exists once a notice has told of a task of the session."""
    return Path(folder or os.environ["CHAOS_FOLDER"], f"{session}.heard")
