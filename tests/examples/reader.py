"""Following a page of the manual as its reader would, block by block, in an empty folder."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.commands import ROOT, Background
from tests.support.files import picture
from tests.support.nats_server import free_port

# `make` is kept from installing again, under the tests that are running, and its tests are only collected.
PRELUDE = f"""
make() {{ command make -C {shlex.quote(str(ROOT))} -o .venv/for-run -o .venv/for-dev ARGS=--collect-only "$@"; }}
[ ! -f ../variables ] || . ../variables
"""
STAYS_UP = re.compile(r"(teambus up|teambus web|nats-server)\b")


def blocks_of(page):
    """Each as its language and its text. Those in `text` are output."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language != "text"]


class Reader:
    """The model's server and all ports are the test's own, in place of those that the page names."""

    def __init__(self, cli, model):
        (cli.folder / "teambus").symlink_to(ROOT)
        self._cli, self._url, self._folder = cli, model["OPENAI_BASE_URL"], cli.folder / "project"
        self._bus_port = str(free_port())
        self._folder.mkdir()
        (self._folder / "dent.png").write_bytes(picture())
        self._env = cli.environment(model | {"PYTHONPATH": None})
        self._env["PATH"] = f"{Path(sys.executable).parent}:{self._env['PATH']}"

    def follow(self, page):
        """Gives all that was printed."""
        return "".join(self._take(language, code) for language, code in blocks_of(page))

    def _take(self, language, code):
        if language == "python":
            name = named[1] if (named := re.match(r"# (\w+\.py)\n", code)) else "example.py"
            (self._folder / name).write_text(code)
            return self._run(f"python {name}")
        if language == "html":
            (self._folder / re.match(r"<!-- (\S+) -->", code)[1]).write_text(code)
            return ""
        assert language == "sh"
        code = code.replace("http://localhost:11434/v1", self._url).replace("teambus web", "teambus web --port 0")
        code = code.replace("4222", self._bus_port)
        *lines, last = code.splitlines()
        if not STAYS_UP.match(last):
            return self._run(code)
        said, log = self._run("\n".join(lines)), self._cli.folder / f"{last.split()[1]}.log"
        process = Background(["bash", "-ec", f"{PRELUDE}exec {last}"], log, cwd=self._folder, env=self._env)
        self._cli.adopt(process).wait_for("is ready")
        return said

    def _run(self, commands):
        script = f"{PRELUDE}{commands}\nexport -p > ../variables"
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 400}
        done = subprocess.run(["bash", "-ec", script], cwd=self._folder, env=self._env, **options)
        assert done.returncode == 0, f"{commands}\n{done.stdout}"
        return done.stdout
