"""Creating a namespace's streams."""

import itertools
import time

import anyio

from teambus_protocol.bus.connection import NobodyListens, NoReply
from teambus_protocol.bus.jetstream import Rejected, Store
from teambus_protocol.schema.errors import BusUnavailable
from teambus_protocol.schema.messages import Json
from teambus_protocol.telemetry.logs import log

OLDEST_SERVER = (2, 9, 10)
OLDEST_TO_REPLICATE = (2, 10, 0)
"""With replicas, 2.9.10 lets racing compare-and-sets all pass, and its copies diverge when a leader is killed."""
NANOSECONDS = 10**9
NODES_PATIENCE = 30.0
"""A cluster answers as soon as most of its nodes are up, which can be before it has one for every replica."""
_TOO_FEW_NODES = 10005
_NAME_IN_USE = 10058


async def ensure_streams(store: Store, deadline: float = 1) -> None:
    """Creates what is missing, and makes journals outlast turns that may take `deadline` seconds."""
    await check_server(store)
    names = store.names
    # A journal is the fence of its turn, so it must outlive it, by enough to cover clocks that disagree.
    journal_age = int((deadline + min(max(deadline, 30), 600)) * NANOSECONDS)
    configs: dict[str, Json] = {
        names.sessions: {"republish": {"src": names.log(">"), "dest": names.feed(">")}},
        names.inboxes: {"retention": "workqueue"},
        names.turns: {"retention": "workqueue"},
        names.journals: {"max_age": journal_age, "allow_rollup_hdrs": True},
        names.registry: {"max_msgs_per_subject": 1},
        names.index: {"max_msgs_per_subject": 1},
        names.set_aside: {"max_msgs": 1000},
    }
    for name, config in configs.items():
        await _ensure(store, name, config)


async def check_server(store: Store) -> None:
    if (version := store.bus.server_version) < OLDEST_SERVER:
        raise BusUnavailable("The NATS server is version {}.{}.{}. Upgrade it to 2.9.10 or later.".format(*version))
    for _ in range(4):
        try:
            if b'"err_code":10039' not in await store.bus.request("$JS.API.INFO", b"", 1):
                return
        except NobodyListens:
            await anyio.sleep(0.25)
        except NoReply:
            return  # A cluster is choosing its leader, and the caller's requests will wait for it.
    raise BusUnavailable("The NATS server has no JetStream for this account. Start it with `nats-server -js`.")


async def _ensure(store: Store, name: str, config: Json) -> None:
    replicas, subjects = store.bus.settings.replicas, store.names.subjects_of(name)
    # Other processes do the same at the same time, so look again after each change.
    while True:
        info = await store.api(f"STREAM.INFO.{name}")
        copies = replicas or (info.config["num_replicas"] if info else 1)
        if copies > 1 and store.bus.server_version < OLDEST_TO_REPLICATE:
            raise BusUnavailable(
                "Replicated streams on NATS 2.9 can lose or fork a session. "
                "Upgrade the cluster to 2.10 or later, or set TEAMBUS_STREAM_REPLICAS=1."
            )
        if info is None:
            basics = {"name": name, "subjects": subjects, "storage": "file", "num_replicas": copies}
            await _place(store, f"STREAM.CREATE.{name}", basics | config)
            continue
        max_age = info.config["max_age"] and max(info.config["max_age"], config.get("max_age", 0))
        wanted = info.config | {"num_replicas": copies, "max_age": max_age}
        if wanted == info.config:
            return
        await _place(store, f"STREAM.UPDATE.{name}", wanted)


async def _place(store: Store, operation: str, config: Json) -> None:
    started, replicas = time.monotonic(), config["num_replicas"]
    for attempt in itertools.count(1):
        try:
            await store.api(operation, config)
        except Rejected as error:
            if error.code == _NAME_IN_USE:
                return
            if error.code != _TOO_FEW_NODES:
                raise
            if time.monotonic() - started > NODES_PATIENCE:
                raise BusUnavailable(
                    f"{error} For {NODES_PATIENCE:g} s the cluster had no room for {replicas} replicas of a stream. "
                    "Start or restart its other nodes, or lower TEAMBUS_STREAM_REPLICAS."
                ) from None
            if attempt == 4:
                log().warning("waiting for the cluster's nodes", replicas=replicas)
            await anyio.sleep(0.25)
        else:
            return
