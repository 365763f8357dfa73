"""pydantic-ai on DBOS and on Temporal, with the servers that those need. Both servers sync each write."""

import os
import shutil
import subprocess
from pathlib import Path

from benchmarks.speed.job import Failed
from benchmarks.speed.peers import Peer
from benchmarks.speed.processes import CACHE, is_listening
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import CLIENT, System
from tests.support.nats_server import free_port

PINS = ("pydantic-ai-slim[openai,dbos,temporal]==2.85.0", "dbos==3.9.0", "temporalio==1.38.0")
SERVERS = ("postgresql=18.6", "temporalio-cli=1.7.0")
"""From conda-forge."""
NOBODY = 65534


def program(name: str) -> Path:
    """One that is on the PATH, or else conda-forge's."""
    if found := shutil.which(name):
        return Path(found)
    folder = CACHE / "servers"
    if not (folder / "bin" / name).exists():
        if not (micromamba := shutil.which("micromamba")):
            raise Failed(f"The durable peers need `{name}`. Put it on the PATH, or install micromamba, which gets it.")
        if subprocess.run([micromamba, "create", "-y", "-q", "-p", folder, "-c", "conda-forge", *SERVERS]).returncode:
            raise Failed(f"`{name}` could not be installed from conda-forge.")
    return folder / "bin" / name


class OnDbos(Peer):
    def start(self, stage: Stage, model: Model) -> System:
        folder, port, as_user = stage.folder(), free_port(), []
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            os.chown(folder, NOBODY, NOBODY)
            as_user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--pdeathsig=keep"]
        data = folder / "data"
        initdb = [*as_user, program("initdb"), "--username=bench", "--auth=trust", "--encoding=UTF8", data]
        stage.start("initdb", initdb, folder).wait_for_exit()
        listen = ["-h", "127.0.0.1", "-p", port, "-k", ""]
        server = stage.start("postgres", [*as_user, program("postgres"), "-D", data, *listen], folder)
        server.wait_for_log("ready to accept connections")
        client = self._process(stage, model, CLIENT, f"postgresql://bench@127.0.0.1:{port}/postgres")
        return System(self.name, model, client, [server], keeps_its_processes=False)


class OnTemporal(Peer):
    def start(self, stage: Stage, model: Model) -> System:
        folder, port = stage.folder(), free_port()
        command = [program("temporal"), "server", "start-dev", "--db-filename", folder / "temporal.db", "--headless"]
        command += ["--ip", "127.0.0.1", "--port", port]
        command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
        server = stage.start("temporal", command, folder)
        server.wait_for(lambda: is_listening(port), "listen")
        server.read_line()
        return System(self.name, model, self._process(stage, model, CLIENT, f"127.0.0.1:{port}"), [server])


DURABLE_PEERS = (
    OnDbos("pydantic-ai on DBOS", "PostgreSQL", "pydantic_ai_dbos", PINS),
    OnTemporal("pydantic-ai on Temporal", "Temporal's development server", "pydantic_ai_temporal", PINS),
)
