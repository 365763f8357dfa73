import os
import subprocess
import sys

import pytest

from teambus.local.scheduling import unobtrusively

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Timer slack is Linux's.")

REPORT = "import os; print(open('/proc/self/timerslack_ns').read(), os.environ.get('GOGC'))"


def inherited(environment=None):
    return subprocess.check_output([sys.executable, "-c", REPORT], env=environment, text=True).split()


def test_only_the_server_gets_the_hints_and_the_users_settings_win(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setenv("GOGC", "50")
    before = inherited()
    with unobtrusively() as environment:
        assert inherited(environment) == ["1000000", "50"]
    assert inherited() == before


def test_a_large_machine_gets_none(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    before = inherited()
    with unobtrusively() as environment:
        assert inherited(environment) == before
