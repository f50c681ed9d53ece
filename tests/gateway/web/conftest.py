import re
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.browser import Visitor


@pytest.fixture(scope="package")
async def chromium(end_to_end):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH. On Debian: sudo apt install chromium")
    expect.set_options(timeout=120_000)
    async with async_playwright() as playwright:
        without_gpu = ["--disable-gpu", "--disable-software-rasterizer"]  # Emulating one is slower.
        yield await playwright.chromium.launch(executable_path=program, args=without_gpu)


@pytest.fixture
def browsing(chromium):
    """Signs the admin in. A logged error, as for a request to another host, fails the test unless it is `expected`."""

    @asynccontextmanager
    async def browse(yard, expected=None):
        troubles = []
        async with await chromium.new_context(base_url=yard.connection.url) as context:
            context.on("console", lambda message: message.type == "error" and troubles.append(message.text))
            context.on("weberror", lambda error: troubles.append(error.error))
            context.on("dialog", lambda dialog: dialog.accept())
            context.set_default_timeout(120_000)
            visitor = Visitor(await context.new_page(), yard)
            await visitor.page.goto(await visitor.sign_in_link())
            await expect(visitor.button("Sign out")).to_be_visible()
            yield visitor
        assert [trouble for trouble in troubles if not expected or not re.search(expected, str(trouble))] == []

    return browse
