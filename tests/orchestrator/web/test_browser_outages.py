from playwright.sync_api import expect

from tests.orchestrator.web.site import Site
from tests.support.nats_server import NatsServer


def chat_until_held(page, site):
    hold = site.hold("z")
    page.goto(f"{site.url}/#/chat?team=echo&session=s")
    for message, shown in (("before", ".answer"), ("draft z", ".draft")):
        page.get_by_label("Message", exact=True).fill(message)
        page.keyboard.press("Enter")
        expect(page.locator(shown)).to_be_visible()
    return hold


def test_the_page_catches_up_after_the_web_server_was_killed(page, bus, cli):
    site = Site(cli, "echo")
    hold = chat_until_held(page, site)
    site.server.kill()
    expect(page.locator("#banner")).to_contain_text("The web server cannot be reached")
    page.keyboard.type("unsent\n")
    expect(page.locator(".composer .problem")).to_be_visible()
    hold.release()
    cli("submit", "echo", "meanwhile", "--session", "s")

    # The message gets through before the page has heard what it missed.
    page.route("**/api/session/events?*", lambda route: route.abort())
    site.start_server()
    expect(page.locator("#banner")).to_be_empty()
    page.keyboard.press("Enter")
    expect(page.locator(".thread .text").last).to_have_text("unsent")
    page.unroute_all()
    said = ["before", "draft z", "meanwhile", "unsent"]
    expect(page.locator(".thread .text")).to_have_text([text for each in said for text in (each, f"You said: {each}")])


def test_the_page_catches_up_after_the_bus_was_killed(page, cli, tmp_path):
    with NatsServer(tmp_path / "nats") as nats:
        site = Site(cli, "echo", env={"NATS_URL": nats.url, "TEAMBUS_LEASE": "2"})
        hold = chat_until_held(page, site)
        nats.kill()
        expect(page.locator("#banner")).to_contain_text("has lost the bus")
        assert (site.ask("/healthz").status, site.metric("bus_up"), site.metric("queue_depth")) == (503, 0, None)
        hold.release()

        nats.start()
        expect(page.locator(".answer .text")).to_have_text(["You said: before", "You said: draft z"])
        expect(page.locator("#banner")).to_be_empty()
        assert site.ask("/healthz").status == 200


def test_the_page_asks_for_the_token_and_keeps_it_out_of_addresses(page, bus, cli):
    site, asked = Site(cli, env={"TEAMBUS_WEB_TOKEN": "open-sesame"}), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(site.url)
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_text("The server refused that token.")).to_be_visible()
    page.keyboard.type("open-sesame\n")
    expect(page.get_by_text("No teams yet")).to_be_visible()
    page.reload()
    expect(page.get_by_text("No teams yet")).to_be_visible()
    assert not any("sesame" in url for url in [*asked, page.url])
