"""Runs the A2A and MCP projects' own conformance suites against a team on loopback. It needs git, and Node 22."""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from tests.support.commands import ROOT, Commands

KIT = ROOT / ".cache/a2a-tck"
KIT_SOURCE = "https://github.com/a2aproject/a2a-tck"
KIT_COMMIT = "357c4a87afa2818731590647cccbea31c31733a2"
KNOWN_FAILURES = {"test_returns_message_with_text_part[jsonrpc]", "test_content_type_not_supported_error"}
"""The manual says why."""
MCP_SUITE = "@modelcontextprotocol/conformance@0.1.16"
MCP_SCENARIOS = ["server-initialize", "ping", "tools-list", "server-sse-multiple-streams", "dns-rebinding-protection"]


def install_kit():
    if not KIT.exists():
        subprocess.run(["git", "clone", "--quiet", KIT_SOURCE, KIT], check=True)
    subprocess.run(["git", "-C", KIT, "checkout", "--quiet", KIT_COMMIT], check=True)
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, KIT / ".venv"], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", KIT / ".venv", "--editable", KIT], check=True)


def run_kit(url, *selection):
    """Each test's id, with how it ended and why. Those of push notifications would listen on every interface."""
    options = ["--sut-host", url, "--transport", "jsonrpc", "-m", "must", "-k", "not push_notifications"]
    (report := KIT / "report.xml").unlink(missing_ok=True)
    command = [KIT / ".venv/bin/pytest", *selection, *options, f"--junitxml={report}"]
    subprocess.run(command, cwd=KIT, capture_output=True, timeout=600)
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        module, _, group = case.get("classname").partition(".Test")
        id = "::".join([f"{module.replace('.', '/')}.py", *[f"Test{group}"] * bool(group), case.get("name")])
        found[id] = (case[0].tag, case[0].get("message")) if len(case) else ("passed", "")
    return found


def check_a2a(url):
    found = run_kit(url, "tests/compatibility")
    # Some tests send the very same message, which to teambus is one task. Each run of the kit has ids of its own.
    for id in [id for id, (ending, why) in found.items() if ending == "skipped" and "Expected task state" in why]:
        found |= run_kit(url, id)
    print("A2A:", dict(counts := Counter(ending for ending, _ in found.values())))
    failed = {id.split("::")[-1]: why for id, (ending, why) in found.items() if ending in ("failure", "error")}
    for name, why in failed.items():
        print(f"  {'known' if name in KNOWN_FAILURES else 'NEW'}: {name}: {why.splitlines()[0]}")
    for why, count in Counter(why for ending, why in found.values() if ending == "skipped").most_common():
        print(f"  skipped {count}: {why}")
    return counts["passed"] and failed.keys() == KNOWN_FAILURES


def check_mcp(url, scenario, folder):
    command = ["npx", "--yes", MCP_SUITE, "server", "--url", url, "--scenario", scenario]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    print(f"MCP: {scenario}:", done.stdout[-2000:] + done.stderr[-500:] if done.returncode else "passed")
    return not done.returncode


def main():
    install_kit()
    with tempfile.TemporaryDirectory() as folder:
        cli, env = Commands(Path(folder)), {"NATS_URL": None, "TEAMBUS_WEB_TOKEN": None}
        try:
            cli.start("up", "tests.conformance.team:team", ready="is ready", env=env)
            url = re.search(r"ready on (\S+)", cli.start("web", "--port", 0, "--no-token", env=env).output)[1]
            passed = [
                check_a2a(f"{url}/a2a/sample"),
                *(check_mcp(f"{url}/mcp", each, folder) for each in MCP_SCENARIOS),
            ]
        finally:
            cli.close()
    sys.exit(not all(passed))


main()
