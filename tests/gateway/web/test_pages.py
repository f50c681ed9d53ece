"""The pages in Chromium, and how a browser is signed in."""

import re
import shutil
from contextlib import asynccontextmanager

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from tests.support.installation import CONTROL, running
from tiltyard.events import StageProgress
from tiltyard_auth import sign_in_links
from tiltyard_gateway.routes.previews import SAMPLE

MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'


@asynccontextmanager
async def browsing(connection):
    """Any error in the console, or request to another host fails the test."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH. On Debian: sudo apt install chromium")
    troubles = []
    async with async_playwright() as playwright:
        page = await (await playwright.chromium.launch(executable_path=program)).new_page()
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("pageerror", troubles.append)
        page.on("request", lambda request: request.url.startswith(connection.url) or troubles.append(request.url))
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        await page.goto(sign_in_links.sign_in_link(connection.url, connection.api_key))
        yield page
    assert troubles == []


async def test_submit_watch_chat_vote_and_find_it_on_the_leaderboard(settings, tiny_model, endpoints):
    async def visit(title):
        await page.get_by_role("navigation").get_by_role("link", name=title, exact=True).click()

    async def shows_markup_as_text(place):
        await expect(page.locator(place).filter(has_text=MARKUP).first).to_be_visible()
        assert await page.locator("main img, main b").count() == 0

    endpoints.behaviour["rival"] = MARKUP
    async with (
        running(settings, function_hosts="127.0.0.1", rating_interval=0.05, rank_after=1) as yard,
        browsing(yard.connection) as page,
    ):
        await page.get_by_role("link", name="Submit one").click()
        await page.get_by_label("Repository").fill(str(tiny_model))
        await page.get_by_label("Name", exact=True).fill(MARKUP)
        await page.get_by_label("max_output_tokens").fill("9999")
        await expect(page.get_by_label("max_output_tokens")).to_have_accessible_description(re.compile("at most 512"))
        await page.get_by_label("max_output_tokens").fill("8")
        await page.get_by_label("Preset").select_option("ChatML")
        await expect(page.locator("#prompt")).to_contain_text("<|im_start|>user\nDoes it have a view?")
        await page.get_by_label("Preset").select_option("")
        await page.get_by_role("button", name="Render it").click()
        await expect(page.locator("#prompt")).to_contain_text("<|start|>assistant")
        previewed = await page.locator("#prompt").text_content()
        await page.get_by_label("Repository").press("Enter")

        await expect(page.get_by_role("log")).to_contain_text("Deployed,")
        name = page.url.rpartition("/")[2]
        assert (await yard.post(f"/models/{name}/chat", SAMPLE.model_dump()))["model_input"] == previewed
        await yard.bus.emit(StageProgress(submission_id=name, run=1, stage="serve", message=MARKUP))
        for place in ("h1", ".log pre"):
            await shows_markup_as_text(place)
        await page.get_by_label("Message").fill("Hello")
        await page.keyboard.press("Enter")
        await expect(page.locator(".bubble")).to_have_count(2)
        await page.get_by_role("link", name="Resubmit").click()
        await expect(page.get_by_label("max_output_tokens")).to_have_value("8")

        [rival] = await endpoints.deploy(yard, "rival")
        await visit("Arena")
        for turn in (1, 2):
            await page.get_by_label("Message").fill(f"Turn {turn}")
            await page.keyboard.press("Enter")
            await shows_markup_as_text(".reply")
            await page.locator(".card").filter(has_text=MARKUP).get_by_role("button").press("Enter")
            await expect(page.locator(".bubble small").nth(turn - 1)).to_contain_text(rival)
        assert [message["content"] for message in endpoints.requests[-1][0]["messages"]] == ["Turn 1", MARKUP, "Turn 2"]

        await yard.until(name, lambda record: record["num_battles"] == 2)
        await visit("Leaderboard")
        await shows_markup_as_text("tbody tr:last-child")
        await page.get_by_role("button", name="Model").click()
        await shows_markup_as_text("tbody tr:first-child")
        await page.get_by_role("link", name=MARKUP).click()
        await expect(page.get_by_role("img", name="Rating, with its 95% interval by Time")).to_be_visible()
        page.once("dialog", lambda dialog: dialog.accept())
        await page.get_by_role("button", name="Deactivate").click()
        await expect(page.locator(".notice").filter(has_text="Asked for by admin.")).to_be_visible()

        await yard.bus.jetstream.publish("stress.passed", MARKUP.encode())
        await visit("Events")
        await page.get_by_role("button", name="Retry").click()
        await expect(page.get_by_role("status")).to_contain_text("published again")
        await shows_markup_as_text("summary")
        await visit("API")
        await expect(page.get_by_text("POST /models/submit", exact=True)).to_be_visible()

        await page.get_by_role("button", name="Sign out").click()
        await expect(page.get_by_role("navigation").get_by_role("link")).to_have_count(1)
        await page.goto(yard.connection.url)
        await page.get_by_label("Key").fill((await yard.post("/keys", {"name": "ann"}))["key"])
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
            ["Leaderboard", "Submissions", "Submit", "API"]
        )


async def test_a_cookie_counts_only_beside_its_token(settings, monkeypatch):
    async with (
        running(settings, CONTROL) as yard,
        httpx.AsyncClient(base_url=yard.connection.url, trust_env=False) as browser,
    ):
        teardown, key = f"/models/{await yard.submit('a/b')}/teardown", yard.connection.api_key
        link = sign_in_links.sign_in_link("", key)
        monkeypatch.setattr(sign_in_links, "LIFETIME", -1)
        for bad in (link.replace("ticket=", "ticket=9"), sign_in_links.sign_in_link("", key), "/sign-in?ticket=é"):
            assert "set-cookie" not in (await browser.get(bad)).headers
        assert (await browser.post("/session", json={"key": key})).status_code == 403
        cookie = (await browser.get(link)).headers["set-cookie"]
        assert "HttpOnly" in cookie and "SameSite=strict" in cookie and key not in link
        token = (await browser.get("/session")).json()["csrf"]
        answers = [
            await browser.get(teardown, headers=headers)
            for headers in ({}, {"Tiltyard-Csrf": "x"}, {"Tiltyard-Csrf": token})
        ]
        assert [answer.status_code for answer in answers] == [403, 403, 200]
