import os
import shutil
import uuid

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.orchestrator.web.site import Site
from tests.support.commands import Commands

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM_OPTIONS = [
    "--no-sandbox",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # The first two are hidden pages that each window would load, at more cost than ours. This option replaces
    # Playwright's own, so the rest are those of its features that concern a page or the network.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,"
    "AimEnabled,AvoidCorsURLLoaderRestartOnRedirect,AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,"
    "HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,"
    "OptimizationHints,PaintHolding,PreconnectToSearch,ThirdPartyStoragePartitioning",
]


@pytest.fixture(scope="module")
def site(request, nats_url, tmp_path_factory):
    """One server for a module's tests, in front of the teams that its `TEAMS` names, and with its `OPTIONS`."""
    ours = ("NATS_", "OPENAI_", "OTEL_", "TEAMBUS_")
    env = {name: None for name in os.environ if name.startswith(ours) and not name.startswith("TEAMBUS_TEST_")}
    env |= {"NATS_URL": nats_url, "TEAMBUS_NAMESPACE": f"test{uuid.uuid4().hex[:12]}", "TEAMBUS_LEASE": "2"}
    commands = Commands(tmp_path_factory.mktemp("site"))
    try:
        site = Site(commands, *request.module.TEAMS, env=env, options=getattr(request.module, "OPTIONS", ()))
        yield site
        assert "Traceback" not in site.server.output, site.server.output
    finally:
        commands.close()


@pytest.fixture(scope="module")
def playwright():
    expect.set_options(timeout=30_000)
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module")
def browser(playwright):
    path = next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No Chromium is installed: apt-get install chromium")
    return playwright.chromium.launch(executable_path=path, args=CHROMIUM_OPTIONS)


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, the content security policy is broken, or another site is asked for."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on(
            "request",
            lambda sent: sent.url.removeprefix("blob:").startswith("http://127.0.0.1:") or faults.append(sent.url),
        )
        yield page
    assert not faults
