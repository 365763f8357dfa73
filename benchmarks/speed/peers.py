"""Other frameworks: installing each in an environment of its own, and starting it."""

import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.speed.job import Failed
from benchmarks.speed.processes import CACHE, Child, is_listening
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import CLIENT, System
from tests.support.nats_server import free_port

NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "AUTOGEN_DISABLE_RUNTIME_TRACING": "true",
    "DO_NOT_TRACK": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "OTEL_SDK_DISABLED": "true",
}
COMMON = ("openai[aiohttp]==3.76.1", "pydantic==2.14.4", "uvloop==0.24.0")


@dataclass(frozen=True)
class Peer:
    name: str
    keeps: str
    """Where a session's state is."""
    module: str
    pins: tuple[str, ...]

    def python(self) -> Path:
        """Installs the environment, unless it is there with these very pins."""
        folder = CACHE / "peers" / re.split(r"[=[]", self.pins[0])[0]
        python, stamp, pins = folder / "bin" / "python", folder / "pins.txt", (*self.pins, *COMMON)
        if not (python.exists() and stamp.exists() and tuple(stamp.read_text().split()) == pins):
            print(f"Installing {self.name}", file=sys.stderr)
            self._uv("venv", "--clear", "--python", sys.executable, folder)
            self._uv("pip", "install", "--python", python, *pins)
            stamp.write_text("\n".join(pins))
        return python

    def start(self, stage: Stage, model: Model) -> System:
        return System(self.name, model, self._process(stage, model, CLIENT), [])

    def _process(self, stage: Stage, model: Model, name: str, *arguments: str) -> Child:
        command = [self.python(), "-m", f"benchmarks.speed.systems.{self.module}", *arguments]
        return stage.start(name, command, stage.folder(), **model.env, **NO_TELEMETRY)

    def _uv(self, *arguments: str | Path) -> None:
        uv = Path(sys.executable).with_name("uv")
        if subprocess.run([uv, "--quiet", *arguments], timeout=600).returncode:
            raise Failed(f"{self.name} could not be installed.")


class OverGrpc(Peer):
    def start(self, stage: Stage, model: Model) -> System:
        port = free_port()

        def part(name: str) -> Child:
            return self._process(stage, model, name, f"127.0.0.1:{port}", name)

        host = part("host")
        host.wait_for(lambda: is_listening(port), "listen")
        agents, client = [part(name) for name in ("triage", "orders", "billing")], part(CLIENT)
        for agent in agents:
            agent.read_line()
        return System(self.name, model, client, [host, *agents])


OPENAI_AGENTS = Peer("OpenAI Agents SDK", "in memory", "openai_agents_client", ("openai-agents==0.28.0",))
AGNO = Peer("agno", "in memory", "agno_team", ("agno==3.1.10",))
AGNO_STREAMED = replace(AGNO, module="agno_real_team")
PEERS = (
    OPENAI_AGENTS,
    AGNO,
    Peer(
        "LangGraph",
        "SQLite",
        "langgraph_team",
        (
            "langgraph-swarm==0.1.0",
            "langgraph==1.3.6",
            "langgraph-checkpoint-sqlite==3.1.2",
            "langchain==1.7.1",
            "langchain-core==1.9.6",
            "langchain-openai==1.8.11",
        ),
    ),
    OverGrpc(
        "AutoGen", "in memory, over gRPC", "autogen_team", ("autogen-core==0.7.5", "autogen-ext[grpc,openai]==0.7.5")
    ),
)
