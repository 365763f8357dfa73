"""NATS 2.10, for what needs a newer server than Debian 12 has."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path

from teambus.local.nats_binary import nats_server, unpack_package

FOLDER = Path(__file__).parents[2] / ".cache" / "nats-2.10"


def version_of(binary):
    said = subprocess.run([binary, "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"(\d+)\.(\d+)\.(\d+)", said).groups()))


@functools.cache
def nats_2_10():
    """The installed server if it is new enough, or else Debian 13's, from the mirror that this machine uses."""
    if version_of(nats_server()) >= (2, 10):
        return nats_server()
    if not (FOLDER / "nats-server").exists():
        query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", "Release: bookworm"]
        mirrors = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
        if not mirrors:
            raise RuntimeError("This needs NATS 2.10 or later. Put such a nats-server on PATH.")
        with tempfile.NamedTemporaryFile("w", suffix=".list") as sources:
            print(
                f"deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirrors[0]} trixie main",
                file=sources,
                flush=True,
            )
            unpack_package(FOLDER, f"Dir::Etc::sourcelist={sources.name}", "Dir::Etc::sourceparts=/dev/null")
    return FOLDER / "nats-server"
