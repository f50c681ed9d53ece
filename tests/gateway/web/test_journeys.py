"""Whole jobs, done on the pages in Chromium."""

import re

import pytest
from playwright.async_api import expect

from tests.support.browser import MARKUP, REFUSALS
from tests.support.installation import CONTROL, arena, running
from tests.support.manager import START, play_workers
from tiltyard.events import StageProgress
from tiltyard.training import Retraining, TrainingReport
from tiltyard_bus.protocols.retrainings import ArenaRetrainings, open_retrainings
from tiltyard_gateway.routes.previews import SAMPLE
from tiltyard_process.settings import Settings


@pytest.mark.e2e
async def test_two_real_models_go_through_profiling_and_evaluation_to_the_leaderboard(settings, browsing):
    models = {"smol": "HuggingFaceTB/SmolLM2-135M-Instruct", "distil": "distilbert/distilgpt2"}
    brief = {"best_of": "1", "max_output_tokens": "4", "max_input_tokens": "64"}
    cached = settings.model_copy(update={"cache_dir": Settings().cache_dir})
    async with (
        running(cached, profile_requests=1, stress_requests=1, rating_interval=0.05) as yard,
        browsing(yard) as ann,
    ):
        ids = {}
        for name, repository in models.items():
            await ann.visit("Submit")
            await ann.fill({"Repository": repository, "Name": name} | brief)
            await ann.field("Profile").select_option("none")
            await ann.field("Preset").select_option("chaiverse")
            await ann.field("Stop at the first line break").select_option("no")
            await ann.button("Render it with the model's tokenizer").click()
            await ann.sees("Exactly this")
            previewed = await ann.page.locator("#prompt").text_content()
            ids[name] = await ann.submit()
            await ann.sees("Deployed,", ann.page.get_by_role("log"))
            assert (await yard.post(f"/models/{ids[name]}/chat", SAMPLE.model_dump()))["model_input"] == previewed

        await ann.say("Hello")
        await expect(ann.card("Chat").locator(".bubble")).to_have_count(2)
        await yard.until(ids["smol"], lambda record: record["latencies"])
        await expect(ann.page.get_by_role("img", name="by Clients at once")).to_be_visible()
        await ann.button("Evaluate").click()
        await expect(ann.page.get_by_role("img", name="Judged rating, with its 95% interval")).to_be_visible()
        await yard.until(ids["smol"], lambda record: record["ratings"])

        await ann.visit("Leaderboard")
        await ann.link("See the model judge's ratings").click()
        for name in models:
            await ann.sees(
                re.compile(r"\d+ to \d+.*\d\.\d\d s", re.DOTALL), ann.page.get_by_role("row").filter(has_text=name)
            )
        assert await ann.page.locator(".plot circle").count() == 2
        await ann.sees(re.compile("smol v1|distil v1"), ann.card("Rating against throughput"))
        await ann.visit("Engines")
        await expect(ann.page.get_by_role("heading", name="engine-")).to_have_count(2)


async def test_a_challenger_is_submitted_entered_promoted_and_rolled_back_by_keyboard(settings, endpoints, browsing):
    async with arena(settings, endpoints, voter_cap=1000) as (yard, (in_main, _)), browsing(yard) as ann:
        await ann.key_to(ann.tab("Settings"))
        await ann.type_into("Name", "support\n")
        await ann.sees("Settings · support")
        await ann.type_into("Promotion", "manual")
        await ann.key_to(ann.button("Save"))
        await ann.sees("saved", ann.page.get_by_role("status"))
        [holder] = await endpoints.deploy(yard, "old", model_name="old", arena="support")

        await ann.key_to(ann.tab("Submit"))
        await ann.type_into("Kind", "An outside")
        await ann.type_into("URL", endpoints.url)
        await ann.type_into("Model", "new")
        await ann.type_into("Name", "new")
        await ann.key_to(ann.field("Shadow"), "Space")
        await ann.type_into("System prompt", "Be kind.")
        await ann.key_to(ann.button("Submit"))
        await ann.sees("Deployed,")

        await ann.key_to(ann.tab("Overview"))
        await ann.sees("old", ann.card("Champion"))
        await ann.sees("100.0%", ann.card("Traffic"))
        await ann.key_to(ann.page.get_by_role("button", name="Enter new"))
        await ann.sees("no votes between", ann.card("Challengers"))
        await ann.sees(re.compile(r"old.*90\.0%.*new.*10\.0%", re.DOTALL), ann.card("Traffic"))
        assert in_main not in await ann.page.get_by_role("main").inner_text()

        await ann.key_to(ann.tab("Vote"))
        await ann.type_into("Message", "Hello\n")
        await ann.key_to(ann.page.locator("section").filter(has_text="I am new.").get_by_role("button"))
        await ann.sees(re.compile("was new .*was old |was old .*was new "))
        await ann.key_to(ann.tab("Overview"))
        await ann.sees(
            re.compile(r"Won 1, lost 0.*Evidence .* of 100.*more votes, or .* at today's traffic", re.DOTALL)
        )
        await yard.votes_for("new", 40, params={"arena": "support"})
        await ann.sees("proposed", ann.card("Needs attention"))

        await ann.key_to(ann.card("Challengers").get_by_role("link", name="Compare"))
        await ann.sees(re.compile(r"system_prompt\s+Be kind."), ann.card("What differs in their submissions"))
        await ann.sees(re.compile(r"Without the effect of length\s+\+\d+ Elo"))
        await ann.sees(re.compile(r"that old [^\n]* lost.*I am old\.\s+Lost", re.DOTALL))
        await ann.key_to(ann.tab("Overview"))
        await ann.key_to(ann.card("Needs attention").get_by_role("button", name="Promote new"))
        await ann.sees("Promoted by admin.", ann.card("Champion"))
        assert await yard.champion_says(params={"arena": "support"}) == "I am new."

        await ann.key_to(ann.page.get_by_role("button", name="Roll back to old"))
        await ann.sees("Rolled back by admin.", ann.card("Champion"))
        await ann.sees("shadow", ann.card("Needs attention"))
        assert (await yard.get("/arenas/support"))["champion"] == holder

        await ann.key_to(ann.page.get_by_text("Arena: support"))
        await ann.key_to(ann.page.get_by_role("banner").get_by_role("link", name="main"))
        await ann.sees(in_main, ann.card("Champion"))


async def test_a_key_that_is_made_on_the_page_sweeps_and_blends_until_it_is_revoked(settings, endpoints, browsing):
    async with arena(settings, endpoints) as (yard, (rival, _)), browsing(yard, REFUSALS) as admin:
        await admin.visit("Keys")
        await admin.type_into("Name", "ann")
        await admin.type_into("Live submissions", "9\n")
        key = await admin.field("The key of ann").input_value()
        await admin.sees("9 live submissions")

        async with browsing(yard, REFUSALS) as ann:
            await ann.button("Sign out").click()
            await ann.field("Key").fill(key)
            await ann.field("Key").press("Enter")
            await ann.sees(rival, ann.card("Champion"))
            await expect(ann.tab("Keys")).to_have_count(0)
            await ann.visit("Submit")
            await ann.field("Kind").select_option("submit_function")
            await ann.field("Try several values of").select_option("temperature")
            await ann.fill({"URL": endpoints.url, "Model": "c", "Values": "0.5, 1.0"})
            await ann.button("Submit").click()
            await ann.sees("Round 1 of 1 keeps 1 of 2")
            assert {body.get("temperature") for body, _ in endpoints.requests if body["model"] == "c"} == {0.5, 1.0}

            await ann.visit("Compare")
            await ann.sees("Another developer's prompts")
            await ann.sees("Only an admin may read the battles.")

            await ann.visit("Submit")
            await ann.field("Kind").select_option("submit_blend")
            await ann.field("Find members").fill("temperature=0.5")
            await ann.page.get_by_role("checkbox", name="temperature").check()  # The search has left only one.
            await ann.field("Find members").press("Enter")
            await ann.page.get_by_role("spinbutton").fill("70")
            await ann.button("Submit").click()
            await expect(ann.page.get_by_role("spinbutton")).to_have_accessible_description(re.compile("1 to 32"))
            await ann.page.get_by_role("spinbutton").fill("2")
            [member, again] = (await yard.record(await ann.submit()))["submission"]["submissions"]
            assert member == again and (await yard.record(member))["model_name"] == "temperature=0.5"

            await admin.button("Revoke ann").click()
            await ann.sees("The key ann has been revoked")


async def test_training_says_why_it_is_refused_and_shows_how_an_earlier_one_went(settings, browsing):
    async with running(settings, CONTROL) as yard, browsing(yard, REFUSALS) as ann:
        name = await yard.submit("acme/cook")
        await play_workers(yard, name)
        counts = {"training_pairs": 800, "held_out_pairs": 200, "held_out_conversations": 90}
        figures = {"accuracy": 0.7, "low": 0.6, "high": 0.8, "baselines": {"longer": 0.55}, "is_better": True}
        report = TrainingReport(verdict="It is better.", base="a/b", **counts, **figures)
        asked = {"id": "1", "arena": "main", "champion": name, "requested_by": "bob", "requested": START}
        earlier = Retraining(**asked, state="entered", report=report, submission_id=name)
        await (await open_retrainings(yard.bus)).change("main", lambda _: ArenaRetrainings().followed_by(earlier))
        await ann.visit("Training")
        await ann.sees(re.compile(r"entered.*70\.0% of those \(95%: 60\.0% to 80\.0%\).*longer reply\s+55", re.DOTALL))
        await ann.field("Only votes since (optional)").fill("2026-01-01")
        await ann.button("Train a reward model").click()
        await ann.sees_error("has 0 pairs, which are too few")


async def test_what_people_and_models_write_stays_text_on_every_page(settings, endpoints, browsing):
    endpoints.behaviour["a"] = MARKUP
    async with arena(settings, endpoints) as (yard, (_, b)), browsing(yard) as ann:
        await yard.act(b, "teardown")
        [name] = await endpoints.deploy(yard, "c", model_name=MARKUP, system_prompt=MARKUP)
        await yard.bus.emit(StageProgress(submission_id=name, run=1, stage="serve", message=MARKUP))
        await yard.bus.jetstream.publish("stress.passed", MARKUP.encode())
        await ann.visit("Vote")
        await ann.say(MARKUP)
        await ann.sees_markup_as_text(".reply")
        await ann.button("A is better").click()
        await ann.sees_markup_as_text(".bubble small")
        places = {"Overview": "h3", "Leaderboard": "td", "Compare": ".bubble", "Submissions": "td", "Events": "summary"}
        for title, place in places.items():
            await ann.visit(title)
            await ann.sees_markup_as_text(place)
        await ann.page.goto(f"/ui/submissions/{name}")
        for place in ("h1", "dd", ".log pre"):
            await ann.sees_markup_as_text(place)
