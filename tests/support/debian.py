"""Packages of a newer Debian release, unpacked into a folder. apt works in a state of its own, and needs no root."""

import subprocess
import tempfile
from pathlib import Path

from teambus.local.nats_binary import distributions_mirror as mirror

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def unpack(package, suite, folder):
    """Puts the package, and all that it depends on, under `folder`."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        work = Path(scratch)
        for needed in ("lists/partial", "cache/archives/partial"):
            (work / needed).mkdir(parents=True)
        (work / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror()} {suite} main\n")
        options = {
            "Dir::Etc::sourcelist": work / "sources.list",
            "Dir::Etc::sourceparts": "-",
            "Dir::State::lists": work / "lists",
            "Dir::State::status": "/dev/null",
            "Dir::Cache": work / "cache",
            "Debug::NoLocking": "true",
        }
        apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", package], check=True)
        for archive in work.glob("cache/archives/*.deb"):
            subprocess.run(["dpkg", "-x", archive, work / "root"], check=True)
        try:
            (work / "root").rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another test process got there first.
                raise
