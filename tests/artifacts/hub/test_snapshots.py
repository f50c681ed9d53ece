import threading

import pytest

import tiltyard_artifacts.hub
from tests.support.hub import TOKEN
from tiltyard.errors import PermanentError, TransientError
from tiltyard_artifacts.hub import open_classifier
from tiltyard_artifacts.hub.errors import error_for_status
from tiltyard_process.retrying import RetryPolicy
from tiltyard_process.settings import Settings

WEIGHTS = "model.safetensors"


async def open_snapshot(*arguments):
    async with tiltyard_artifacts.hub.open_snapshot(*arguments) as snapshot:
        return snapshot


@pytest.mark.parametrize("access", ["private", "gated"])
async def test_hf_token_opens_private_and_gated_repositories(hub, settings, tiny_model, monkeypatch, access):
    hub.push("team/model", tiny_model, access)
    with pytest.raises(PermanentError, match="set HF_TOKEN"):
        await (await open_snapshot("team/model", None, settings)).fetch(WEIGHTS)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    path = await (await open_snapshot("team/model", None, settings)).fetch(WEIGHTS)
    assert path.read_bytes() == (tiny_model / WEIGHTS).read_bytes()


async def test_a_snapshot_stays_on_its_commit(hub, settings, tiny_model):
    first = hub.push("team/model", tiny_model, note=b"first")
    snapshot = await open_snapshot("team/model", None, settings)
    second = hub.push("team/model", tiny_model, note=b"second")
    assert (snapshot.commit, (await snapshot.fetch("note")).read_bytes()) == (first, b"first")
    assert (await open_snapshot("team/model", None, settings)).commit == second
    hub.requests.clear()
    assert (await (await open_snapshot("team/model", first, settings)).fetch("note")).read_bytes() == b"first"
    assert hub.requests == []


async def test_an_unknown_revision_is_named(hub, settings, tiny_model):
    hub.push("team/model", tiny_model)
    with pytest.raises(PermanentError, match="no revision 'v9'"):
        await open_snapshot("team/model", "v9", settings)


@pytest.mark.parametrize(
    ("fault", "message", "copies_sent"),
    [("stall", "timed out", 1), (429, "429", 1), (503, "503", 1), ("cut", "cut off", 1), ("corrupt", "checksum", 2)],
)
async def test_a_fault_is_transient_and_the_next_try_gives_the_right_bytes(
    hub, settings, tiny_model, fault, message, copies_sent
):
    hub.push("team/model", tiny_model)
    hub.faults[WEIGHTS] = [fault]
    snapshot = await open_snapshot("team/model", None, settings.model_copy(update={"hub_timeout": 2}))
    with pytest.raises(TransientError, match=message):
        await snapshot.fetch(WEIGHTS)
    assert not (snapshot.folder / WEIGHTS).exists()
    original = (tiny_model / WEIGHTS).read_bytes()
    assert (await snapshot.fetch(WEIGHTS)).read_bytes() == original
    assert hub.sent[WEIGHTS] == copies_sent * len(original)


async def test_a_file_that_is_too_large_for_one_answer_comes_in_ranges(hub, settings, tiny_model, monkeypatch):
    hub.push("team/model", tiny_model)
    hub.largest_answer = 100_000
    monkeypatch.setattr("tiltyard_artifacts.hub.downloads.MAX_REQUEST_BYTES", hub.largest_answer)
    snapshot = await open_snapshot("team/model", None, settings)
    assert (await snapshot.fetch(WEIGHTS)).read_bytes() == (tiny_model / WEIGHTS).read_bytes()


def test_the_default_retries_outlast_the_hubs_rate_limit():
    error = error_for_status("team/model", None, 429, {})
    policy = RetryPolicy(Settings().attempts, Settings().retry_delay)
    assert sum(policy.delay(failures, error.retry_after) for failures in range(1, policy.attempts)) > 300


async def test_a_reward_model_that_is_no_classifier_is_refused_before_its_weights(hub, settings, tiny_model):
    hub.push("team/model", tiny_model)
    with pytest.raises(PermanentError, match=r"LlamaForCausalLM, but .* sequence classifier"):
        async with open_classifier("team/model", None, settings, None):
            pass
    assert WEIGHTS not in hub.sent


async def test_the_cache_evicts_what_was_used_longest_ago_and_never_what_is_in_use(hub, settings, tiny_model):
    size = (tiny_model / WEIGHTS).stat().st_size
    settings = settings.model_copy(update={"cache_limit_gb": 2.5 * size / 1e9})
    paths = {}
    for name in ("held", "old", "new"):
        hub.push(f"team/{name}", tiny_model)
    async with tiltyard_artifacts.hub.open_snapshot("team/held", None, settings) as held:
        paths["held"] = await held.fetch(WEIGHTS)
        for name in ("old", "new"):
            async with tiltyard_artifacts.hub.open_snapshot(f"team/{name}", None, settings) as snapshot:
                paths[name] = await snapshot.fetch(WEIGHTS)
    assert {name: path.exists() for name, path in paths.items()} == {"held": True, "old": False, "new": True}


async def test_the_cache_is_trimmed_off_the_event_loop(hub, settings, tiny_judge, monkeypatch):
    async def say(_):
        pass

    threads = []
    monkeypatch.setattr(
        "tiltyard_artifacts.hub.cache._folder_size", lambda _: threads.append(threading.current_thread()) or 0
    )
    hub.push("team/judge", tiny_judge)
    async with open_classifier("team/judge", None, settings, say):
        pass
    assert len(threads) == 2 and threading.current_thread() not in threads
