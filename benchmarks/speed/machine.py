"""The hardware and the versions that a figure was measured with."""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

from benchmarks.speed.durable_peers import DURABLE_PEERS
from benchmarks.speed.peers import COMMON, PEERS
from benchmarks.speed.processes import ROOT
from teambus.local.nats_binary import nats_server

DEPENDENCIES = ("nats-py", "aiohttp", "msgspec", "uvloop")


def describe() -> dict[str, str]:
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    libraries = ", ".join(f"{name} {metadata.version(name)}" for name in DEPENDENCIES)
    peers = (*PEERS, *DURABLE_PEERS)
    return {
        "Hardware": f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()}, "
        f"{gib:.0f} GiB",
        "Software": f"Linux {platform.release()}, Python {platform.python_version()}, "
        f"NATS {nats_version(nats_binary())}",
        "teambus": f"{metadata.version('teambus')}{_commit()}, with {libraries}",
        **{f"{peer.name} ({peer.keeps})": ", ".join(f"`{pin}`" for pin in peer.pins) for peer in peers},
        "Every peer": ", ".join(f"`{pin}`" for pin in COMMON),
    }


def nats_binary() -> Path:
    """The one that teambus itself would start."""
    return nats_server()


def nats_version(binary: Path) -> str:
    return subprocess.run([binary, "--version"], capture_output=True, text=True).stdout.split()[-1].lstrip("v")


def _commit() -> str:
    if not (ROOT / ".git").exists():
        return ""
    command = ["git", "describe", "--always", "--dirty"]
    return f" at {subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()}"
