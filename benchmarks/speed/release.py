"""The released teambus, from this repository's history, in an environment of its own with its own pinned versions."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.deployment import NAME, Build
from benchmarks.speed.job import Failed
from benchmarks.speed.processes import CACHE, ROOT

COMMIT = "0f52e69"


def released() -> Build:
    """Installs it, unless it is there."""
    folder = CACHE / "releases" / COMMIT
    python, stamp = folder / "bin" / "python", folder / "installed"
    if not (python.exists() and stamp.exists()):
        print(f"Installing {NAME} {COMMIT}", file=sys.stderr)
        _install(folder, python)
        stamp.touch()
    # Its packages come first, so that nothing in this tree can stand in for them.
    (packages,) = folder.glob("lib/python*/site-packages")
    return Build(f"{NAME} {COMMIT}", python, f"{packages}:{ROOT}")


def _install(folder: Path, python: Path) -> None:
    uv = Path(sys.executable).with_name("uv")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="source-", dir=folder.parent) as source:
        archive = Path(source, "source.tar")
        if subprocess.run(["git", "archive", "--output", archive, COMMIT], cwd=ROOT).returncode:
            raise Failed(f"This clone does not have commit {COMMIT}. Fetch its whole history.")
        for command in (
            ["tar", "-xf", archive],
            [uv, "--quiet", "venv", "--clear", "--python", sys.executable, folder],
            [uv, "--quiet", "pip", "install", "--python", python, "--constraint", "constraints.txt", "."],
        ):
            if subprocess.run(command, cwd=source, timeout=600).returncode:
                raise Failed(f"{NAME} {COMMIT} could not be installed.")
