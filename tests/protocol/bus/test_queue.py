import shutil

import anyio
import pytest

from teambus_protocol.bus.connection import Bus
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.queue import Queue
from teambus_protocol.bus.settings import Settings
from teambus_protocol.bus.streams import ensure_streams
from tests.support.commands import until
from tests.support.nats_server import NatsServer
from tests.support.nats_versions import nats_2_15


@pytest.mark.parametrize("binary", [lambda: None, nats_2_15], ids=["installed", "2.15"])
async def test_new_messages_come_after_a_killed_server_has_forgotten_acknowledgements(tmp_path, binary):
    deliveries = {}

    async def hold(delivery):
        deliveries[delivery.message.data] = delivery
        await anyio.sleep_forever()

    def restart(between):
        server.process.terminate()
        server.process.wait()
        between()
        server.start()

    with NatsServer(tmp_path / "nats", binary=binary()) as server:
        await ensure_streams(store := Store(await Bus.open(Settings(server.url), "test")))
        names, slots = store.names, anyio.CapacityLimiter(1000)
        consumers = tmp_path / "nats/jetstream/$G/streams" / names.turns / "obs"

        async def send(number):
            await store.append(names.turn("queue", "team.session", number), b"%d" % number)

        async with anyio.create_task_group() as group:
            await group.start(Queue(store, names.turns, "queue", names.turns_of("queue"), slots, False).run, hold)
            for number in range(200):
                await send(number)
            await until(lambda: len(deliveries) == 200)
            restart(lambda: shutil.copytree(consumers, tmp_path / "before"))
            await store.info(names.turns)

            async def are_gone():
                # After a restart the queue may make its consumer again, which loses the acknowledgements on their way.
                # A real handler would get those messages again. Ours never ends, so it acknowledges them again.
                for number in range(1, 200):  # The first stays, and so the stream's start does not pass the others.
                    await deliveries[b"%d" % number].ack()
                return (await store.info(names.turns)).state["messages"] == 1

            await until(are_gone)
            group.cancel()
        restart(lambda: shutil.copytree(tmp_path / "before", consumers, dirs_exist_ok=True))

        async with anyio.create_task_group() as group:
            await group.start(Queue(store, names.turns, "queue", names.turns_of("queue"), slots, False).run, hold)
            await anyio.sleep(1.5)  # By now the forgotten ones are due again.
            await send(200)
            await until(lambda: b"200" in deliveries)
            group.cancel()
        await store.bus.close()
