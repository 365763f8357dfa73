import time

import pytest
from playwright.sync_api import expect

from tests.orchestrator.web.browsing import tab_to, visit

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("one_day")]

TEAMS = ("shop", "support")


def test_an_operator_finds_todays_cost_the_slowest_agent_and_the_dearest_user(page, site):
    began = time.monotonic()
    site.run("support", "Where is order 1?", "quick", "quick")
    quick_seconds = time.monotonic() - began
    hold = site.hold("slow")
    site.submit("shop", "ship slow", "slow")
    hold.wait()
    time.sleep(5 * quick_seconds)  # So the clerk is the slowest even over its four tasks, on any machine.
    for user, message, code in ("ann", "say a", 0), ("ann", "say b", 0), ("bob", "fail", 1):
        site.cli("submit", "shop", message, "--user", user, env=site.env, status=code)
    hold.release()
    site.result("slow")
    cost = sum(row["cost"] for row in site.cli.json("usage", "shop", env=site.env))

    visit(page, site)
    today = page.locator(".today dd:not(.remark)")
    expect(today).to_contain_text(["5", "1", "Over $", "clerk"])  # The models of `support` have no price.
    assert float(today.nth(2).inner_text().partition("$")[2]) == pytest.approx(cost, rel=0.01)

    tab_to(page, page.get_by_role("link", name="Open the overview"))
    page.keyboard.press("Enter")
    expect(page.locator(".chart .plot i")).to_have_count(3)
    expect(page.get_by_role("region", name="Agents").locator("td.label").first).to_have_text("clerk Slowest")
    page.get_by_label("Team", exact=True).select_option("shop")
    page.get_by_label("Split the plots").select_option("By user")
    page.reload()
    tasks = page.get_by_role("region", name="Tasks", exact=True)
    expect(tasks.locator("polyline")).to_have_count(3)
    expect(page.get_by_role("region", name="Failures").locator(".legend")).to_have_text("bob")
    tasks.get_by_text("Show the figures").click()
    expect(tasks.locator("tbody tr").last.locator("td")).to_have_text(["2", "1", "1"])
    page.get_by_role("region", name="Users").get_by_role("link", name="ann").click()
    expect(page.locator("td.main")).to_have_text(["say b", "say a"])
