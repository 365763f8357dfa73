"""Finding a `nats-server`, or unpacking one from the distribution's own signed archive, without root."""

import contextlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from teambus_protocol.schema.errors import BusUnavailable
from teambus_protocol.schema.folders import cache_folder


class Release(NamedTuple):
    name: str
    component: str
    keyring: str


OLDEST_TO_SYNC = (2, 10, 0)
ASK_AGAIN_SECONDS = 24 * 3600
_RELEASES_THAT_SYNC = {
    "debian": Release("trixie", "main", "/usr/share/keyrings/debian-archive-keyring.gpg"),
    "ubuntu": Release("noble", "universe", "/usr/share/keyrings/ubuntu-archive-keyring.gpg"),
}
_UNPACKING_ERRORS = (OSError, StopIteration, subprocess.SubprocessError)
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
    if found := _installed():
        return found
    system, cache, cause = _system(), cache_folder(), ""
    if system == "debian":
        print(f"nats-server is not installed. Unpacking your distribution's package into {cache}.", file=sys.stderr)
        try:
            return unpack_package(cache)
        except _UNPACKING_ERRORS as error:
            detail = (getattr(error, "stderr", None) or str(error)).strip().rpartition("\n")[2]
            cause = f", and unpacking it failed ({detail})"
    raise BusUnavailable(
        f"nats-server is not installed{cause}. Install it with `{_INSTALL.get(system, _FROM_SOURCE)}`, "
        "or name a running server with NATS_URL."
    )


def syncing_nats_server() -> Path | None:
    """One that can sync each write: the installed one, or else that of a later release of the distribution."""
    if (found := _installed()) and version_of(found) >= OLDEST_TO_SYNC:
        return found
    folder = cache_folder() / "later-release"
    unpacked, failure = folder / "nats-server", folder / "not-found"
    has_failed_lately = failure.exists() and failure.stat().st_mtime > time.time() - ASK_AGAIN_SECONDS
    if not unpacked.exists() and not has_failed_lately and (source := _source_of_later_release()):
        print(f"Unpacking a nats-server that syncs each write into {folder}.", file=sys.stderr)
        try:
            unpack_package(folder, source)
        except _UNPACKING_ERRORS:
            with contextlib.suppress(OSError):  # So that a machine with no network does not wait at every start.
                failure.touch()
    return unpacked if unpacked.exists() else None


def version_of(binary: Path) -> tuple[int, ...]:
    said = subprocess.run([binary, "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.findall(r"\d+", said)[:3]))


def unpack_package(folder: Path, source: str | None = None) -> Path:
    """From the system's own sources, or that line of a sources.list. apt works in a state of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        work = Path(scratch)
        for needed in ("lists/partial", "cache/archives/partial"):
            (work / needed).mkdir(parents=True)
        state = [f"Dir::State::lists={work}/lists", f"Dir::Cache={work}/cache", "Dir::State::status=/dev/null"]
        if source:
            (work / "sources.list").write_text(source)
            state += [f"Dir::Etc::sourcelist={work}/sources.list", "Dir::Etc::sourceparts=-"]
        apt = ["apt-get", "-qq", *(part for option in state for part in ("-o", option))]

        def run(*command: str, check: bool = True) -> None:
            subprocess.run(command, cwd=work, check=check, capture_output=True, text=True, timeout=300)

        run(*apt, "update", check=False)  # One broken source among several is no obstacle.
        run(*apt, "download", "nats-server")
        run("dpkg", "-x", str(next(work.glob("*.deb"))), "unpacked")
        binary = next(work.glob("unpacked/usr/*bin/nats-server"))
        version_of(binary)  # It may need a later C library than this system has.
        return binary.replace(folder / "nats-server")


def distributions_mirror() -> str | None:
    """The address that apt has for the release of this system."""
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"]
    try:
        ours = platform.freedesktop_os_release().get("VERSION_CODENAME")
        targets = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    except (OSError, subprocess.CalledProcessError):
        return None
    return next((uri for uri, _, release in (line.partition(" ") for line in targets) if release == ours), None)


def _source_of_later_release() -> str | None:
    if (mirror := distributions_mirror()) and (
        later := _RELEASES_THAT_SYNC.get(platform.freedesktop_os_release()["ID"])
    ):
        return f"deb [signed-by={later.keyring}] {mirror} {later.name} {later.component}\n"
    return None


def _installed() -> Path | None:
    path = os.pathsep.join([os.environ.get("PATH", ""), *_SBIN, str(cache_folder())])
    return Path(found) if (found := shutil.which("nats-server", path=path)) else None


def _system() -> str:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return sys.platform
    names = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()
    return next((name for name in names if name in _INSTALL), sys.platform)
