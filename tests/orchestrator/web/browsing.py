"""What a person does in the page."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect


def visit(page, site, view="", **params):
    page.goto(f"{site.url}/#/{view}?{urlencode(params)}")


def say(page, message):
    """The last character is a real key press, which `fill` is not."""
    page.get_by_label("Message", exact=True).fill(message[:-1])
    page.keyboard.type(message[-1])
    page.keyboard.press("Enter")


def tab_to(page, target, key="Tab"):
    expect(target).to_be_visible()
    for _ in range(60):
        page.keyboard.press(key)
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail("The keyboard cannot reach it.")


def centre(target):
    box = target.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
