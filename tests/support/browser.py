"""The Chromium on PATH, headless. A test fails if its page reports an error or looks outside."""

from contextlib import contextmanager

import pytest

from tests.support.tools import need_tool

WALL = {"width": 1920, "height": 1080}
PHONE = {"width": 390, "height": 844}


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    program = need_tool("chromium")
    expect.set_options(timeout=60_000)
    offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=offline) as browser,
    ):
        yield browser


# Playwright keeps an event loop running, which must be gone before other modules' tests start.
@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    faults = []

    def note_complaint(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def note_outside_request(request):
        if "://127.0.0.1:" not in request.url and not request.url.startswith("data:"):
            faults.append(request.url)

    # The certificates are made by the tests, so no browser knows their authority.
    with browser.new_context(viewport=WALL, ignore_https_errors=True) as context:
        opened = context.new_page()
        opened.set_default_timeout(60_000)
        opened.on("pageerror", faults.append)
        opened.on("dialog", faults.append)
        opened.on("console", note_complaint)
        opened.on("request", note_outside_request)
        yield opened
    assert faults == []
