import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.app.web.driver import KEY, Driver
from tests.live_server import serving
from tests.model_zoo import build_zoo

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="session")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    build_zoo(folder / "zoo")
    with serving(
        folder, "fieldcast serve --no-shipped --models zoo", FIELDCAST_API_KEYS=KEY
    ) as url:
        yield url


# Playwright keeps an event loop running, which must be gone before other areas' tests start theirs.
@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if path is None:
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def tab(browser, url):
    """One page for a module's tests, since loading Plotly is the dearest part of each."""
    driver = Driver(browser, url, reduced_motion="reduce")
    driver.page.goto(url)
    driver.enter_key(KEY)
    yield driver
    driver.page.context.close()


@pytest.fixture
def bench(tab):
    tab.faults.clear()
    yield tab
    assert tab.faults == []
