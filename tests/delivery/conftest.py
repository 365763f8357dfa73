import pytest

from tests.delivery.served import Model, Shop
from tests.support.model_server import ModelServer


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def shop(bus, cli, model):
    with ModelServer(model.reply) as server:
        yield Shop(cli, server.url)
