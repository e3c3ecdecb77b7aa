import pytest
from playwright.sync_api import expect
from support.browser import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_tab(browser):
    context, faults = browser.new_context(), []

    def tab(server, more=""):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith((server.root, "data:")) or faults.append(r))
        page.goto(server.url + more)
        expect(page.locator("#loading")).to_be_hidden(timeout=120_000)
        return page

    yield tab
    context.close()
    assert faults == []
