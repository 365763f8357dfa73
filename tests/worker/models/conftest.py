import os

import pytest

from teambus_worker.models import openai


@pytest.fixture(autouse=True)
def no_model_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name == "TEAMBUS_MODEL":
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(openai, "_FIRST_PAUSE", 0.001)
