import uuid

import nats
import pytest


class Orders:
    """A user's own stream. The server is shared, so its subjects are this test's alone."""

    def __init__(self, connection):
        self.jetstream, self.name = connection.jetstream(), f"orders{uuid.uuid4().hex[:8]}"
        self.delayed = f"{self.name}.delayed"

    async def create(self, **config):
        await self.jetstream.add_stream(name=self.name, subjects=[f"{self.name}.>"], **config)

    async def publish(self, *bodies, kind="delayed", **options):
        for body in bodies:
            data = body if isinstance(body, bytes) else body.encode()
            await self.jetstream.publish(f"{self.name}.{kind}", data, **options)

    async def consumers(self):
        return await self.jetstream.consumers_info(self.name)


@pytest.fixture
async def orders(bus):
    async with await nats.connect(bus) as connection:
        await (stream := Orders(connection)).create()
        yield stream
