"""Finding a `nats-server`, or unpacking the distribution's own package without root."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from teambus_protocol.bus.settings import cache_folder
from teambus_protocol.schema.errors import BusUnavailable

_SBIN = ("/usr/local/sbin", "/usr/sbin", "/sbin")
_INSTALL = {
    "debian": "sudo apt-get install nats-server",
    "fedora": "sudo dnf install nats-server",
    "arch": "sudo pacman -S nats-server",
    "alpine": "sudo apk add nats-server",
    "darwin": "brew install nats-server",
}
_FROM_SOURCE = "go install github.com/nats-io/nats-server/v2@latest"


def nats_server() -> Path:
    cache = cache_folder()
    if found := shutil.which("nats-server", path=os.pathsep.join([os.environ.get("PATH", ""), *_SBIN, str(cache)])):
        return Path(found)
    system, cause = _system(), ""
    if system == "debian":
        print(f"nats-server is not installed. Unpacking your distribution's package into {cache}.", file=sys.stderr)
        try:
            return unpack_package(cache)
        except (OSError, StopIteration, subprocess.SubprocessError) as error:
            detail = (getattr(error, "stderr", None) or str(error)).strip().rpartition("\n")[2]
            cause = f", and unpacking it failed ({detail})"
    raise BusUnavailable(
        f"nats-server is not installed{cause}. Install it with `{_INSTALL.get(system, _FROM_SOURCE)}`, "
        "or name a running server with NATS_URL."
    )


def unpack_package(folder: Path) -> Path:
    """apt works in a state of its own, so it needs no rights and changes nothing in the system."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        work = Path(scratch)
        for needed in ("lists/partial", "cache/archives/partial"):
            (work / needed).mkdir(parents=True)
        state = [f"Dir::State::lists={work}/lists", f"Dir::Cache={work}/cache", "Dir::State::status=/dev/null"]
        apt = ["apt-get", "-qq", *(part for option in state for part in ("-o", option))]

        def run(*command: str, check: bool = True) -> None:
            subprocess.run(command, cwd=work, check=check, capture_output=True, text=True, timeout=300)

        run(*apt, "update", check=False)  # One broken source among several is no obstacle.
        run(*apt, "download", "nats-server")
        run("dpkg", "-x", str(next(work.glob("*.deb"))), "unpacked")
        return next(work.glob("unpacked/usr/*bin/nats-server")).replace(folder / "nats-server")


def _system() -> str:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return sys.platform
    names = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()
    return next((name for name in names if name in _INSTALL), sys.platform)
