"""Trusting what the system trusts, without reading all its certificates in every process."""

import os
import ssl
from pathlib import Path


def read_on_demand():
    """Importing aiohttp parses the system's bundle twice, which is a fifth of a process's start.

    Debian keeps the same certificates beside the bundle, named by hash, and OpenSSL reads those only when it needs one.
    Some libraries insist on a bundle as well, so one of those stands in for it.
    """
    bundle, folder = ssl.get_default_verify_paths()[:2]
    is_the_systems = bundle and folder and Path(bundle).resolve() == Path(folder, "ca-certificates.crt").resolve()
    if is_the_systems and any(Path(folder).glob("*.0")):
        os.environ.update(SSL_CERT_FILE=str(min(Path(folder).glob("*.0"))), SSL_CERT_DIR=folder)
