"""Real NATS servers for tests."""

import contextlib
import functools
import itertools
import os
import random
import socket
import subprocess
import time

from teambus.local.nats_binary import nats_server

IMAGE = os.environ.get("TEAMBUS_TEST_NATS_IMAGE", "nats:2.10")
_ports = itertools.count(random.SystemRandom().randrange(20_000))


def free_port():
    """One below those that the system hands out by itself, or a connection might take it while its server is down."""
    while True:
        port = 10_000 + next(_ports) % 20_000
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


class NatsServer:
    """The local binary on loopback, for tests that configure, kill or restart their server."""

    def __init__(self, folder, config="", *, jetstream="", binary=None):
        self.folder, self.port, self._binary = folder, free_port(), binary or nats_server()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.process = None
        folder.mkdir(parents=True, exist_ok=True)
        self.configure(config, jetstream=jetstream)

    def configure(self, config="", *, jetstream=""):
        store = "" if jetstream is None else f'jetstream {{\n store_dir: "{self.folder}"\n {jetstream}\n}}'
        (self.folder / "nats.conf").write_text(f"listen: 127.0.0.1:{self.port}\n{store}\n{config}\n")

    def start(self):
        with (self.folder / "nats.log").open("ab") as log:
            self.process = subprocess.Popen([self._binary, "-c", self.folder / "nats.conf"], stdout=log, stderr=log)
        while self.process.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            time.sleep(0.01)
        raise RuntimeError((self.folder / "nats.log").read_text())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


@functools.cache
def engine_answers():
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=3)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


def description():
    return (
        f"{IMAGE} in a container, through testcontainers" if engine_answers() else f"the local binary, {nats_server()}"
    )


@contextlib.contextmanager
def shared_server(folder):
    """The URL of a server that many tests use, each in a namespace of its own."""
    if not engine_answers():
        with NatsServer(folder) as server:
            yield server.url
        return
    from testcontainers.community.nats import NatsContainer

    container = NatsContainer(IMAGE).with_command("-js -m 8222")
    container.ports = dict.fromkeys(container.ports, ("127.0.0.1", None))  # `with_bind_ports` takes no address.
    with container:
        yield container.nats_uri()
