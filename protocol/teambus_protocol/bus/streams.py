"""Creating a namespace's streams."""

import itertools
import re
import time
from typing import NamedTuple

import anyio

from teambus_protocol.bus.account import check_server
from teambus_protocol.bus.jetstream import Rejected, Store
from teambus_protocol.bus.names import Names
from teambus_protocol.bus.sizes import START_BELOW, stream_sizes
from teambus_protocol.schema.errors import BusUnavailable, InvalidInput, StoreFull
from teambus_protocol.schema.messages import Json
from teambus_protocol.telemetry.logs import log

OLDEST_TO_REPLICATE = (2, 10, 0)
"""With replicas, 2.9.10 lets racing compare-and-sets all pass, and its copies diverge when a leader is killed."""
OLDEST_TO_FILL = (2, 10, 7)
"""Earlier servers leave a message's subject out when they see if it fits, and then drop the oldest to make it fit."""
NANOSECONDS = 10**9
MODELS_KEPT_SECONDS = 3600
NODES_PATIENCE = 30.0
"""A cluster answers as soon as most of its nodes are up, which can be before it has one for every replica."""
_TOO_FEW_NODES = 10005
_NOT_A_CLUSTER = 10074
_NAME_IN_USE = 10058
_SUBJECTS_IN_USE = 10065


def stream_configs(names: Names) -> dict[str, Json]:
    return {
        names.sessions: {"republish": {"src": names.log(">"), "dest": names.feed(">")}},
        names.inboxes: {"retention": "workqueue"},
        names.turns: {"retention": "workqueue"},
        names.journals: {"allow_rollup_hdrs": True},
        names.registry: {"max_msgs_per_subject": 1},
        names.index: {"max_msgs_per_subject": 1},
        names.models: {"max_msgs_per_subject": 1, "max_age": MODELS_KEPT_SECONDS * NANOSECONDS},
        names.set_aside: {"max_msgs": 1000, "discard": "old"},
    }


async def ensure_streams(store: Store, *, update: bool = False) -> None:
    """Creates what is missing. With `update`, the streams that exist are also brought in line with the settings."""
    await check_server(store.bus)
    sizes = await stream_sizes(store)
    for name, config in stream_configs(store.names).items():
        await _ensure(store, name, {"discard": "new", "max_bytes": sizes.get(name, -1)} | config, update)
    if update and store.bus.settings.replicas is None and store.bus.server_version >= OLDEST_TO_REPLICATE:
        await _replicate_if_new(store)


async def _replicate_if_new(store: Store) -> None:
    """In a cluster, a namespace that has no session yet gets three replicas, so that one node's loss loses nothing."""
    logs = await store.info(store.names.sessions)
    if logs.cluster.get("name") and not logs.state["last_seq"]:
        try:
            for name in stream_configs(store.names):
                if (config := (await store.info(name)).config)["num_replicas"] == 1:
                    await Store(store.bus, NODES_PATIENCE).api(f"STREAM.UPDATE.{name}", config | {"num_replicas": 3})
        except (Rejected, StoreFull) as error:
            if getattr(error, "code", 0) != _NOT_A_CLUSTER:
                remedy = "Set TEAMBUS_STREAM_REPLICAS to 3 when the cluster has room for that, or to 1"
                log().warning(f"the streams have one replica, and are lost with its node. {remedy}", cause=str(error))


class JournalsBegin(NamedTuple):
    """The last sequences of three streams when that of the journals was made. Work up to there may have no journal.

    All are 0 unless the stream of journals was removed, which is how a store is marked as restored from a copy.
    """

    log: int = 0
    turns: int = 0
    inboxes: int = 0

    def description(self) -> str:
        return f"The journals from after log {self.log}, turns {self.turns}, inboxes {self.inboxes}"


async def journals_begin(store: Store) -> JournalsBegin:
    names = store.names
    if (info := await store.api(f"STREAM.INFO.{names.journals}")) is None:
        streams = names.sessions, names.turns, names.inboxes
        return JournalsBegin(*[(await store.info(stream)).state["last_seq"] for stream in streams])
    found = re.search(r"log (\d+), turns (\d+), inboxes (\d+)", info.config.get("description", ""))
    return JournalsBegin(*map(int, found.groups())) if found else JournalsBegin()


async def _ensure(store: Store, name: str, config: Json, update: bool) -> None:
    settings, subjects = store.bus.settings, store.names.subjects_of(name)
    # Other processes do the same at the same time, so look again after each change.
    while True:
        info = await store.api(f"STREAM.INFO.{name}")
        copies = settings.replicas or (info.config["num_replicas"] if info else 1)
        if copies > 1 and store.bus.server_version < OLDEST_TO_REPLICATE:
            raise BusUnavailable(
                "Replicated streams on NATS 2.9 can lose or fork a session. "
                "Upgrade the cluster to 2.10 or later, or set TEAMBUS_STREAM_REPLICAS=1."
            )
        if info is None:
            basics = {"name": name, "subjects": subjects, "storage": "file", "num_replicas": copies}
            if name == store.names.journals:
                basics["description"] = (await journals_begin(store)).description()
            await _place(store, f"STREAM.CREATE.{name}", basics | config)
            continue
        if info.is_being_created:
            await anyio.sleep(0.01)
            continue
        has_size = max(info.config["max_bytes"], config["max_bytes"]) > 0
        if has_size and config["discard"] == "new" and store.bus.server_version < OLDEST_TO_FILL:
            store.bus.leaky_streams |= {(subject.removesuffix(">"), name) for subject in subjects}
        max_age = config.get("max_age", 0)
        size = config["max_bytes"] if settings.storage else info.config["max_bytes"]
        wanted = info.config | {"num_replicas": copies, "max_age": max_age, "discard": config["discard"]}
        wanted["subjects"] = subjects
        if not update or (wanted := wanted | {"max_bytes": size}) == info.config:
            return
        # The server would drop the oldest messages to fit. The margin is for what is stored meanwhile.
        is_smaller = size > 0 and not 0 < info.config["max_bytes"] <= size
        if is_smaller and config["discard"] == "new" and info.state["bytes"] > size * START_BELOW:
            raise InvalidInput(
                f"TEAMBUS_STORAGE gives the stream {name} {size:,} bytes, and it holds {info.state['bytes']:,}. "
                "Raise it, or first delete sessions. Nothing was dropped."
            )
        await _place(store, f"STREAM.UPDATE.{name}", wanted)


async def _place(store: Store, operation: str, config: Json) -> None:
    started, replicas = time.monotonic(), config["num_replicas"]
    for attempt in itertools.count(1):
        try:
            await Store(store.bus, NODES_PATIENCE * 10).api(operation, config)
        except StoreFull:
            raise BusUnavailable(
                f"JetStream has no room for the stream {config['name']}. Set TEAMBUS_STORAGE to fewer bytes, "
                "or raise the account's quota or the server's max_file_store."
            ) from None
        except Rejected as error:
            if error.code == _NAME_IN_USE:
                return
            # NATS 2.9 says this of the stream's own subjects, if another process has created it meanwhile.
            if error.code == _SUBJECTS_IN_USE and await store.api(f"STREAM.INFO.{config['name']}"):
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
