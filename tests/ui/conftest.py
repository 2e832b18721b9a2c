"""Fixtures that load the page in Chromium."""

import pytest
from playwright.sync_api import expect

from support.browser import Tab, connect_popover, launch_chromium
from support.sandbox import WAIT_TIMEOUT_S
from ui.bundle import write_bundle
from ui.fake_popover import FakePopover

expect.set_options(timeout=WAIT_TIMEOUT_S * 1000)


# Not session-scoped: Playwright keeps an asyncio loop on this thread, which trio tests need.
@pytest.fixture(scope="package")
def tab():
    with launch_chromium() as tab:
        yield tab


@pytest.fixture(scope="package")
def bundle_path(tmp_path_factory):
    return write_bundle(tmp_path_factory.mktemp("page"))


@pytest.fixture
def fake_popover(tab, bundle_path):
    fake_popover = FakePopover(tab, bundle_path)
    yield fake_popover
    assert fake_popover.errors == []


@pytest.fixture
def popover(tab, daemon):
    with connect_popover(tab, daemon) as popover:
        yield popover


@pytest.fixture
def fake_popover_in_new_tab(tab, bundle_path):
    """A fake popover in a new tab, for a test that installs Playwright's irreversible clock."""
    with tab.page.context.browser.new_page() as page:
        fake_popover = FakePopover(Tab(page), bundle_path)
        yield fake_popover
    assert fake_popover.errors == []
