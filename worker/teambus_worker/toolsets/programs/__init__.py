"""Small programs that toolsets run as processes of their own."""

import sys
from os import getpid
from pathlib import Path

FOLDER = Path(__file__).parent


def tethered(*command: str) -> list[str]:
    """`command`, so wrapped that it and its children end when this process does. Start it in a new session."""
    return [sys.executable, "-I", "-S", str(FOLDER / "tether.py"), str(getpid()), *command]
