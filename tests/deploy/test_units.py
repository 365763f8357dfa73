import shutil
import subprocess
import sys

import pytest

from tests.deploy.roles import DEPLOY


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze: apt-get install systemd")
@pytest.mark.parametrize("name", ["teambus-coordinator.service", "teambus-worker@.service"])
def test_systemd_finds_no_fault_in_a_unit(tmp_path, name):
    text = (DEPLOY / "systemd" / name).read_text()
    (tmp_path / name).write_text(text.replace("/opt/teambus/bin/teambus", sys.executable))  # It must exist.
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "teambus" not in done.stderr  # A setting that it does not know is only a warning.
