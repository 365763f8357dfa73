"""Finding a consumer that disagrees with its stream, as one can after its server was killed or its store restored.

One that is behind waits for the acknowledgement of messages that are gone. Older servers stop at each of those whenever
it is due again, and with enough of them never come to the new messages. One that is ahead of a stream that has lost its
last messages passes over the new ones that get their sequences.
"""

import anyio

from teambus_protocol.bus.jetstream import Store

LOOKS = 20
LOOKS_THAT_AGREE = 3


async def is_out_of_step(store: Store, stream: str, consumer: str, subjects: str) -> bool:
    """Messages come and go between the two readings, so only a difference that stays the same counts."""
    differences: list[int] = []
    for _ in range(LOOKS):
        info = await store.api(f"CONSUMER.INFO.{stream}.{consumer}")
        stored = await store.api(f"STREAM.INFO.{stream}", {"subjects_filter": subjects})
        if not (info and stored):
            return False
        if info.delivered["stream_seq"] > stored.state["last_seq"]:
            return True
        differences.append(info.num_pending + info.num_ack_pending - sum(stored.state.get("subjects", {}).values()))
        if len(last := differences[-LOOKS_THAT_AGREE:]) == LOOKS_THAT_AGREE and len(set(last)) == 1:
            return last[0] != 0
        await anyio.sleep(0.1)
    return 0 not in differences
