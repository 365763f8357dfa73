"""Workflows, on a real bus. The agents share the test's process, so that plain lists can record what ran."""

import contextlib

import pytest

from teambus import Workflow
from teambus_worker.workflow import waiting


@pytest.fixture(params=["kept", "replayed"])
async def start(client, request, monkeypatch):
    """Serves a workflow as `flow`, and submits a task. The worker keeps the function between turns, or never does."""
    if request.param == "replayed":
        monkeypatch.setattr(waiting, "MOST_KEPT", 0)
    async with contextlib.AsyncExitStack() as stack:

        async def start(fn, *members, message="go", **options):
            await stack.aclose()  # So a second call is a deploy.
            await stack.enter_async_context(Workflow(fn, members, name="flow", processes=False, **options))
            return message and await client.submit("flow", message, session_id="s")

        yield start
