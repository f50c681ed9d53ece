"""The pages in Chromium, and how a browser is signed in."""

import re
import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.installation import CONTROL, arena, running
from tiltyard.events import StageProgress
from tiltyard_gateway.routes.previews import SAMPLE

MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'


async def sign_in_link(yard):
    return f"{yard.connection.url}/sign-in?ticket={(await yard.post('/sign-in/tickets'))['ticket']}"


@asynccontextmanager
async def browsing(yard, expected=None):
    """Any request to another host fails the test, as does a console error that the pattern `expected` misses."""
    connection = yard.connection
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
        await page.goto(await sign_in_link(yard))
        yield page
    assert [trouble for trouble in troubles if not expected or not re.search(expected, str(trouble))] == []


async def test_submit_watch_chat_vote_and_find_it_on_the_leaderboard(settings, tiny_model, endpoints):
    async def visit(title):
        await page.get_by_role("navigation").get_by_role("link", name=title, exact=True).click()

    async def shows_markup_as_text(place):
        await expect(page.locator(place).filter(has_text=MARKUP).first).to_be_visible()
        assert await page.locator("main img, main b").count() == 0

    endpoints.behaviour["rival"] = MARKUP
    async with (
        running(settings, function_hosts="127.0.0.1", rating_interval=0.05, rank_after=1) as yard,
        browsing(yard) as page,
    ):
        await page.get_by_role("link", name="Submit one").click()
        await page.get_by_label("Repository").fill(str(tiny_model))
        await page.get_by_label("Name", exact=True).fill(MARKUP)
        await page.get_by_label("max_output_tokens").fill("9999")
        await expect(page.get_by_label("max_output_tokens")).to_have_accessible_description(re.compile("at most 512"))
        await page.get_by_label("max_output_tokens").fill("8")
        await page.get_by_label("System prompt").fill("Be {brief}.")
        await page.get_by_label("Defaults").select_option("assistant")
        await expect(page.get_by_label("best_of")).to_have_attribute("placeholder", "1")
        await page.get_by_label("Preset").select_option("ChatML")
        await expect(page.locator("#prompt")).to_contain_text("system\nBe {brief}.\n\nMarta")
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
        await expect(page.get_by_label("System prompt")).to_have_value("Be {brief}.")
        await expect(page.get_by_label("best_of")).to_have_value("1")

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


async def test_the_pages_stay_in_the_chosen_arena_and_a_shadow_enters_and_is_promoted(settings, endpoints):
    async def visit(title):
        await page.get_by_role("navigation").get_by_role("link", name=title, exact=True).click()

    async with arena(settings, endpoints) as (yard, (in_main, _)), browsing(yard) as page:
        await yard.post("/arenas/support")
        [holder] = await endpoints.deploy(yard, "holder", arena="support")
        [shadow] = await endpoints.deploy(yard, "shadow", arena="support", shadow=True)
        page.on("dialog", lambda dialog: dialog.accept())
        await page.reload()
        await page.get_by_role("combobox", name="Arena").select_option("support")
        await expect(page.get_by_role("link", name=holder)).to_be_visible()
        await expect(page.get_by_role("link", name=in_main)).to_have_count(0)
        await visit("Arena")
        await expect(page.get_by_text("there is one")).to_be_visible()

        await visit("Submissions")
        await page.get_by_role("link", name=shadow).click()
        await page.get_by_role("link", name="Resubmit").click()
        await page.get_by_role("button", name="Submit", exact=True).click()
        await page.wait_for_url(re.compile("/ui/submissions/"))
        [*_, copy] = await yard.get("/models/summaries")
        assert (copy["arena"], copy["shadow"], copy["submission_id"] != shadow) == ("support", True, True)

        await page.get_by_role("button", name="Enter").click()
        await page.get_by_role("button", name="Promote").click()
        await expect(page.locator("h1 .champion")).to_be_visible()
        assert (await yard.get("/arenas/support"))["champion"] == copy["submission_id"]


async def test_a_page_submits_once_when_its_answer_is_lost_and_sign_out_ends_the_session(settings):
    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    # A poll that is under way gets 401 at the sign-out, and 403 when a link has begun another session.
    async with running(settings, CONTROL) as yard, browsing(yard, expected="net::ERR_FAILED|status of 40[13]") as page:
        await page.route("**/models/submit", lose_the_answer, times=2)
        await page.get_by_role("link", name="Submit one").click()
        await page.get_by_label("Repository").fill("a/b")
        await page.get_by_label("Repository").press("Enter")
        await page.wait_for_url("**/ui/submissions/a-b_v1")
        assert list(await yard.get("/models/")) == ["a-b_v1"]

        await page.goto(link := await sign_in_link(yard))
        await expect(page.get_by_text("No model is deployed yet")).to_be_visible()
        stolen = await page.context.cookies()
        await page.get_by_role("button", name="Sign out").click()
        await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        await page.context.add_cookies(stolen)
        await page.goto(link)
        await expect(page.get_by_role("alert")).to_contain_text("That link has been used")
