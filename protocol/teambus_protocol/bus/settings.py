"""How to reach the bus, and how it is set up. Every setting that a user gives is an environment variable."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_count, check_seconds


def _setting(variable: str, default: Any, parse: Callable[[str], Any] = str, *, secret: bool = False) -> Any:
    return field(default=default, repr=not secret, metadata={"variable": variable, "parse": parse})


@dataclass(frozen=True)
class Settings:
    url: str = _setting("NATS_URL", "", secret=True)
    """One server, or several with commas between. It may hold a password."""
    token: str = _setting("NATS_TOKEN", "", secret=True)
    user: str = _setting("NATS_USER", "")
    password: str = _setting("NATS_PASSWORD", "", secret=True)
    nkey: str = _setting("NATS_NKEY", "")
    creds: str = _setting("NATS_CREDS", "")
    ca: str = _setting("NATS_CA", "")
    cert: str = _setting("NATS_CERT", "")
    key: str = _setting("NATS_KEY", "")
    domain: str = _setting("NATS_DOMAIN", "")
    """Of JetStream, for a process behind a leaf node."""
    namespace: str = _setting("TEAMBUS_NAMESPACE", "default")
    lease: float = _setting("TEAMBUS_LEASE", 5.0, float)
    """Seconds of silence after which a process's work goes to another. One that is gone loses it sooner."""
    replicas: int | None = _setting("TEAMBUS_STREAM_REPLICAS", None, int)
    retention: float | None = _setting("TEAMBUS_RETENTION", None, float)
    """Seconds after which an idle session is deleted. By default it is kept."""
    storage: int | None = _setting("TEAMBUS_STORAGE", None, int)
    """Bytes that the namespace's streams may take together."""
    folder: Path | None = None
    """Where a private bus keeps its data. It is on this machine, so its disk can be looked at."""
    syncs_each_write: bool | None = None
    """Known only of a private bus."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^\s.*>]*", self.domain):
            raise InvalidInput(
                f"NATS_DOMAIN is {self.domain!r}. Set it to the `domain` in the server's jetstream block."
            )
        if self.storage is not None:
            check_count("TEAMBUS_STORAGE, in bytes,", self.storage, 1_000_000)
        check_seconds("TEAMBUS_LEASE", self.lease)
        if self.retention is not None:
            check_seconds("TEAMBUS_RETENTION", self.retention)
        if self.replicas is not None:
            check_count("TEAMBUS_STREAM_REPLICAS", self.replicas)

    @classmethod
    def from_environment(cls) -> "Settings":
        values = {}
        for setting in fields(cls):
            if (variable := setting.metadata.get("variable")) and (text := os.environ.get(variable)):
                try:
                    values[setting.name] = setting.metadata["parse"](text)
                except ValueError:
                    raise InvalidInput(f"{variable} is {text!r}. Set it to a number, or unset it.") from None
        return cls(**values)
