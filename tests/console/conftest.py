"""Chromium, in which any console error, uncaught exception or breach of the content policy fails the test."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.driver import PATIENCE_MS, Console, Tab
from tests.support.api import client_of
from tests.support.deployment import Deployment
from tests.support.system import need

expect.set_options(timeout=PATIENCE_MS)


# Not for the session: while Playwright runs, its event loop is in the way of other tests' own.
@pytest.fixture(scope="module")
def browser():
    chromium = need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def tab(browser):
    with browser.new_context(
        locale="en-GB", timezone_id="UTC", viewport={"width": 1200, "height": 900}
    ) as context:
        opened = Tab(context.new_page())
        yield opened
        assert opened.complaints() == []


@pytest.fixture(scope="package")
def site(kafka_server, clickhouse_server, tmp_path_factory):
    with Deployment(kafka_server, clickhouse_server, tmp_path_factory.mktemp("console")) as deployment:
        deployment.start_worker(wait=False)
        deployment.server = deployment.start_api()
        with client_of(deployment.server, deployment.variables["api_key"]) as deployment.api:
            yield deployment


@pytest.fixture
def console(tab, site):
    """On an organisation of its own."""
    return Console(tab, site)
