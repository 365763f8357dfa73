"""Running the `teambus` command as a user does."""

import itertools
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from tempfile import TemporaryFile

import anyio

from tests.support import preloaded

ROOT = Path(__file__).parents[2]
PATIENCE = 60


def wait_until(condition, what="the condition"):
    give_up = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


async def until(condition):
    """`condition` may be async."""
    with anyio.fail_after(PATIENCE):
        while True:
            found = condition()
            if found := await found if hasattr(found, "__await__") else found:
                return found
            await anyio.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def descendants(pid):
    """Each process below `pid`, with its command line."""
    table = subprocess.run(["ps", "-ww", "-eo", "pid=,ppid=,args="], capture_output=True, text=True).stdout
    rows = [line.split(None, 2) for line in table.splitlines()]
    found, parents = {}, {pid}
    while children := {int(row[0]): row[2].strip() for row in rows if int(row[1]) in parents}:
        found |= children
        parents = set(children)
    return found


class Background:
    """A running process whose output goes to the file `log`. It has the methods of a `subprocess.Popen`."""

    def __init__(self, command, log, start=subprocess.Popen, **options):
        self._log = log
        with log.open("wb") as file, Path(os.devnull).open() as nothing:
            self._process = start(command, stdin=nothing, stdout=file, stderr=file, **options)

    def __getattr__(self, name):
        return getattr(self._process, name)

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, text):
        wait_until(lambda: text in self.output or self.poll() is not None, repr(text))
        assert text in self.output, self.output
        return self

    def kill(self):
        self._process.kill()
        self._process.wait()


class Commands:
    """Runs commands in one folder, and ends whatever it started."""

    def __init__(self, folder):
        self.folder = folder
        self.launch = preloaded.start
        """Set to `subprocess.Popen` where it matters which process is whose child."""
        self._started = []
        self._log_numbers = itertools.count()

    def write(self, name, code):
        (self.folder / name).write_text(textwrap.dedent(code))
        return name

    def __call__(self, *arguments, status=0, env=None, input=None):
        return self.python("-m", "teambus", *arguments, status=status, env=env, input=input)

    def python(self, *arguments, status=0, env=None, input=None):
        command = [sys.executable, "-P", *map(str, arguments)]
        with TemporaryFile("w+") as stdin, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
            stdin.write(input or "")
            stdin.seek(0)
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            process = self.adopt(self.launch(command, cwd=self.folder, env=self.environment(env), **streams))
            process.wait(PATIENCE)
            stdout.seek(0)
            stderr.seek(0)
            done = subprocess.CompletedProcess(command, process.returncode, stdout.read(), stderr.read())
        assert done.returncode == status, f"{arguments} gave {done.returncode}:\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, **options):
        return [json.loads(line) for line in self(*arguments, "--json", **options).stdout.splitlines()]

    def start(self, *arguments, ready="ready", env=None):
        return self.start_python("-m", "teambus", *arguments, ready=ready, env=env)

    def start_python(self, *arguments, ready=None, env=None):
        log = self.folder / f"process-{next(self._log_numbers)}.log"
        command = [sys.executable, "-P", *map(str, arguments)]
        process = self.adopt(Background(command, log, self.launch, cwd=self.folder, env=self.environment(env)))
        return process.wait_for(ready) if ready else process

    def adopt(self, process):
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            process.kill()

    @staticmethod
    def environment(changes):
        merged = {**os.environ, "PYTHONPATH": str(ROOT), **(changes or {})}
        return {name: value for name, value in merged.items() if value is not None}
