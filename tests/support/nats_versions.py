"""Newer NATS servers than Debian 12 has."""

import functools
from pathlib import Path

from teambus.local.nats_binary import nats_server, version_of
from tests.support import debian

CACHE = Path(__file__).parents[2] / ".cache"


def nats_2_10():
    return _at_least((2, 10), "trixie")


def nats_2_15():
    return _at_least((2, 15), "forky")


@functools.cache
def _at_least(version, release):
    """The installed server if it is new enough, or else that Debian release's."""
    if version_of(nats_server()) >= version:
        return nats_server()
    if not (folder := CACHE / f"nats-{release}").exists():
        if not debian.mirror():
            raise RuntimeError("This needs NATS {}.{} or later. Put such a nats-server on PATH.".format(*version))
        debian.unpack("nats-server", release, folder)
    return next(folder.glob("usr/*bin/nats-server"))
