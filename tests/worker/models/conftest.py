import pytest

from teambus_worker.models import sender


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(sender, "_FIRST_PAUSE", 0.001)
