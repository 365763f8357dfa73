"""A subscription's consumer, on the user's own stream."""

from datetime import UTC, datetime

from teambus_protocol.bus.jetstream import Rejected, Store
from teambus_protocol.bus.queue import consumer_config
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.triggers import SubscriptionSpec
from teambus_protocol.storage.triggers import SubscriptionPosition

CLOCK_RESOLUTION = 0.001
"""Seconds. The server's times are finer than a float can hold."""


async def stream_for(store: Store, subscription: SubscriptionSpec) -> tuple[str, bool]:
    """Returns the one stream that holds its subject, and whether that is a work queue. Raises `InvalidInput`."""
    about = f"The subscription {subscription.name!r} cannot start"
    reply = await store.api("STREAM.NAMES", {"subject": subscription.subject})
    streams: list[str] = (reply and reply.streams) or []
    if not streams:
        raise InvalidInput(
            f"{about}, since no JetStream stream holds the subject {subscription.subject!r}. Create one first, as "
            f"with `nats stream add NAME --subjects '{subscription.subject}'`, and check NATS_URL."
        )
    configs = [(await store.info(stream)).config for stream in streams]
    if any(subject.startswith("teambus.") for config in configs for subject in config.get("subjects", ())):
        raise InvalidInput(f"{about}, since {subscription.subject!r} covers subjects of teambus's own. Narrow it.")
    if len(streams) > 1:
        raise InvalidInput(
            f"{about}, since several streams hold parts of {subscription.subject!r}: {', '.join(streams)}. "
            "Give it a subject of one."
        )
    return streams[0], configs[0].get("retention") == "workqueue"


async def ensure_consumer(store: Store, position: SubscriptionPosition) -> bool:
    """Returns whether it had to be made. It then begins at the position. Raises `Rejected` if it cannot be."""
    stream, name = position.stream, position.consumer
    if await store.api(f"CONSUMER.INFO.{stream}.{name}"):
        return False
    config = consumer_config(store, name, position.subject) | {"max_ack_pending": 1}
    if not position.is_work_queue:  # That holds only what is still to be done, and allows no other start.
        start = datetime.fromtimestamp(position.since - CLOCK_RESOLUTION, UTC).isoformat()
        config |= {"deliver_policy": "by_start_time", "opt_start_time": start}
    try:
        created = await store.api(f"CONSUMER.DURABLE.CREATE.{stream}.{name}", {"stream_name": stream, "config": config})
    except Rejected:
        if await store.api(f"CONSUMER.INFO.{stream}.{name}"):  # Another replica was quicker.
            return False
        raise
    if not created:
        raise Rejected(f"There is no stream {stream}.")
    return True


async def has_lost_messages(store: Store, position: SubscriptionPosition) -> bool:
    """Whether the stream has lost its last writes. The consumer would pass over new messages with their sequences."""
    if not position.last_message:
        return False
    seq, stored_at = position.last_message
    if stored := await store.get(position.stream, seq):
        return abs(stored.stored_at - stored_at) > CLOCK_RESOLUTION
    consumer = await store.api(f"CONSUMER.INFO.{position.stream}.{position.consumer}")
    end: int = (await store.info(position.stream)).state["last_seq"]
    return consumer is not None and consumer.delivered["stream_seq"] > end


async def backlog_of(store: Store, stream: str, consumer: str) -> int | None:
    """None if there is no such consumer."""
    info = await store.api(f"CONSUMER.INFO.{stream}.{consumer}")
    return info.num_pending + info.num_ack_pending if info else None
