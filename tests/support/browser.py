"""The Chromium on PATH, headless. A test fails if its page reports an error or looks outside."""

import os
import re
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.pages import PASSWORD
from tests.support.tools import need_tool

WALL = {"width": 1920, "height": 1080}
PHONE = {"width": 390, "height": 844}
# A job gives way to everything else, also to the tests beside this one.
JOB_MS = 200_000


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    program = need_tool("chromium")
    expect.set_options(timeout=60_000)
    offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    # Each window would otherwise start renderers for its address bar, which costs more than a page.
    unused = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,HttpsUpgrades"
    lean = [f"--disable-features={unused}", "--disable-gpu", "--disable-software-rasterizer"]
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=offline + lean) as browser,
    ):
        yield browser


# Playwright keeps an event loop running, which must be gone before other modules' tests start.
@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def new_page(browser):
    """Opens pages, each in a browser context with the given options."""
    faults = []

    def note_complaint(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def note_outside_request(request):
        if "://127.0.0.1:" not in request.url and not request.url.startswith("data:"):
            faults.append(request.url)

    def open_page(viewport=WALL, **options):
        # The certificates are made by the tests, so no browser knows their authority.
        context = browser.new_context(viewport=viewport, ignore_https_errors=True, **options)
        opened = stack.enter_context(context).new_page()
        opened.set_default_timeout(60_000)
        opened.on("pageerror", faults.append)
        opened.on("dialog", faults.append)
        opened.on("console", note_complaint)
        opened.on("request", note_outside_request)
        return opened

    with ExitStack() as stack:
        yield open_page
    assert faults == []


@pytest.fixture
def page(new_page):
    return new_page()


def live(page, url):
    page.goto(url)
    page.get_by_text("Live", exact=True).wait_for()
    return page


def look(page, name):
    """Save a picture for a person to look at, if a folder is named for that."""
    if folder := os.environ.get("NIRMILL_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=page.viewport_size["height"] > 500)


def verdict(page):
    return page.locator(".verdict .word")


def boxes(page, selector):
    """Where the matching elements stand on the page."""
    return page.locator(selector).evaluate_all(
        "all => all.map(each => Object.values(each.getBoundingClientRect().toJSON()))"
    )


def press(page, name):
    page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).first.click()


def job_ends(page, state="Done"):
    from playwright.sync_api import expect

    page.wait_for_url(re.compile(r"/jobs/\d+$"))
    expect(page.locator("progress")).to_have_count(0, timeout=JOB_MS)
    assert page.locator("#state").inner_text() == state, page.locator("main").inner_text()
    return page.locator("#message").inner_text()


def sign_in(page, url, name, password=PASSWORD):
    page.goto(url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    press(page, "Sign in")
    page.get_by_role("button", name="Sign out").wait_for()
    return page
