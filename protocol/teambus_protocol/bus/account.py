"""What the NATS account allows, and whether it has JetStream at all."""

import anyio
import msgspec
from msgspec import Struct

from teambus_protocol.bus.connection import Bus, NobodyListens, NoReply
from teambus_protocol.bus.jetstream import ApiReply, Store
from teambus_protocol.schema.errors import BusUnavailable

OLDEST_SERVER = (2, 9, 10)


class AccountLimits(Struct, frozen=True):
    """A number that is not positive is no limit."""

    max_storage: int = 0
    max_streams: int = 0
    max_consumers: int = 0
    """On each stream."""
    storage_max_stream_bytes: int = 0
    max_bytes_required: bool = False


class Account(Struct, frozen=True):
    limits: AccountLimits
    streams: int


async def account(store: Store, replicas: int) -> Account:
    """As it applies to streams with that many replicas. Its storage is what each replica may take."""
    info = await store.api("INFO") or ApiReply()
    if tier := info.tiers.get(f"R{replicas}"):  # Hosted accounts have limits for each number of replicas.
        return msgspec.convert(tier, Account)
    limits = msgspec.convert(info.limits, AccountLimits)
    return Account(msgspec.structs.replace(limits, max_storage=limits.max_storage // replicas), info.streams)


async def check_server(bus: Bus) -> None:
    if (version := bus.server_version) < OLDEST_SERVER:
        raise BusUnavailable("The NATS server is version {}.{}.{}. Upgrade it to 2.9.10 or later.".format(*version))
    for _ in range(4):
        try:
            if b'"err_code":10039' not in await bus.request(f"{bus.api}.INFO", b"", 1):
                return
        except NobodyListens:
            await anyio.sleep(0.25)
        except NoReply:
            return  # A cluster is choosing its leader, and the caller's requests will wait for it.
    if domain := bus.settings.domain:
        raise BusUnavailable(
            f"No JetStream answers in the domain {domain!r}. Check NATS_DOMAIN, and that the leaf node is connected."
        )
    raise BusUnavailable(
        "The NATS server has no JetStream for this account. Start it with `nats-server -js` or, "
        "behind a leaf node, set NATS_DOMAIN."
    )
