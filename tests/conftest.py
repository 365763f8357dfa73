import gc
import os
import signal
import subprocess
import time
import uuid

import pytest
from hypothesis import settings

from tests.support import nats_server, preloaded
from tests.support.commands import Commands

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

gc.set_threshold(20_000, 20, 20)


def pytest_configure(config):
    """The tests marked `system` run only when they are asked for: by a path, by -k, or by -m."""
    marks = config.option.markexpr
    is_named = config.args_source is pytest.Config.ArgsSource.ARGS or config.option.keyword
    if marks and "system" not in marks and not is_named:
        config.option.markexpr = f"({marks}) and not system"


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all that the tests imported, and teams in this process stand still.


def pytest_report_header():
    return f"NATS: {nats_server.description()}"


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    """A developer's own bus, model and keys never reach a test."""
    ours = (
        "ANTHROPIC_",
        "AWS_",
        "GEMINI_",
        "GOOGLE_",
        "LANGCHAIN_",
        "LANGSMITH_",
        "NATS_",
        "OPENAI_",
        "OTEL_",
        "TEAMBUS_",
    )
    for name in list(os.environ):
        if name.startswith(ours) and not name.startswith("TEAMBUS_TEST_"):
            monkeypatch.delenv(name)
    # Left to itself, boto3 looks for credentials in the home folder, and then asks the cloud's metadata service.
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


@pytest.fixture(scope="session", autouse=True)
def preloaded_fork_servers():
    with preloaded.fork_servers():
        yield


@pytest.fixture(scope="session")
def nats_url(tmp_path_factory):
    with nats_server.shared_server(tmp_path_factory.mktemp("nats")) as url:
        yield url


@pytest.fixture
def bus(nats_url, monkeypatch):
    """A namespace of the test's own on the shared server, with a short lease. Without this, teams get a private bus."""
    monkeypatch.setenv("NATS_URL", nats_url)
    monkeypatch.setenv("TEAMBUS_NAMESPACE", f"test{uuid.uuid4().hex[:12]}")
    monkeypatch.setenv("TEAMBUS_LEASE", "2")
    return nats_url


@pytest.fixture
def one_day():
    """Usage and quotas are kept by UTC day, so a test of them does not begin in a day's last two minutes."""
    if (until_midnight := -time.time() % 86400) < 120:
        time.sleep(until_midnight + 1)


@pytest.fixture
def cli(tmp_path):
    commands = Commands(tmp_path)
    yield commands
    commands.close()


@pytest.fixture
def process_tree(cli):
    """For a test that looks at a command's descendants: each is then started by its own parent."""
    cli.launch = subprocess.Popen


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    from tests.support.desk import Ledger

    monkeypatch.setenv("DESK", str(tmp_path))
    return Ledger(tmp_path)


@pytest.fixture
async def client(bus):
    from teambus import Client

    async with Client() as client:
        yield client
