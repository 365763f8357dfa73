import contextlib

import pytest

from tests.support.model_server import ModelServer


@pytest.fixture
def serve():
    """Starts strict model servers, and fails the test if one had to refuse a request."""
    servers = []
    with contextlib.ExitStack() as stack:

        def start(reply):
            servers.append(stack.enter_context(ModelServer(reply)))
            return servers[-1]

        yield start
    assert [server.rejections for server in servers] == [[]] * len(servers)
