"""One cluster, one `crsd web` and one Chromium for all these tests. Each test leaves the cluster without orders."""

import contextlib

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.system.processes import require
from tests.web.chromium import launch_options
from tests.web.live.rig import Rig, Tab
from tests.web.served import OPERATOR, VIEWER

PATIENCE_MS = 15_000


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    require("mosquitto")
    with contextlib.closing(Rig(tmp_path_factory.mktemp("console"))) as made:
        yield made.open()


@pytest.fixture(scope="module")
def browser():
    """While it is open, Playwright runs an event loop on this thread, so it must not outlast its tests."""
    require("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(**launch_options())


@pytest.fixture(scope="module")
def _shared_tab(browser, rig):
    return _tab(browser, rig, OPERATOR)


@pytest.fixture
def tab(_shared_tab):
    """An operator's. Whatever the browser reports as an error fails the test."""
    yield _shared_tab
    _shared_tab.page.goto("about:blank")
    _shared_tab.assert_no_errors()


@pytest.fixture
def viewer(browser, rig):
    """A viewer's, on a phone at night."""
    made = _tab(browser, rig, VIEWER, viewport={"width": 360, "height": 700}, color_scheme="dark")
    yield made
    made.page.context.close()
    made.assert_no_errors()


def _tab(browser, rig, token, **options):
    context = browser.new_context(base_url=rig.address, timezone_id="Asia/Kolkata", **options)
    context.set_default_timeout(PATIENCE_MS)
    made = Tab(context.new_page(), rig.address)
    made.page.goto("/")
    made.log_in(token)
    return made
