import os

import pytest

from tests.deploy.roles import DEPLOY, PASSWORDS
from tests.support.nats_server import NatsServer


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server with the shipped users. Its messages are small, so that large ones are cheap to make."""
    for name, value in PASSWORDS.items():
        monkeypatch.setenv(name, value)
    folder = tmp_path / "nats"
    users = os.path.relpath(DEPLOY / "nats/users.conf", folder)
    with NatsServer(folder, f'max_payload: 16KB\ninclude "{users}"') as server:
        yield server
