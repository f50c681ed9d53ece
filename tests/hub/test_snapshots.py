import pytest

from tests.support.hub import TOKEN
from tiltyard.errors import PermanentError, TransientError
from tiltyard_hub import fetch_classifier, open_snapshot

WEIGHTS = "model.safetensors"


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


async def test_a_reward_model_that_is_no_classifier_is_refused_before_its_weights(hub, settings, tiny_model):
    hub.push("team/model", tiny_model)
    with pytest.raises(PermanentError, match=r"LlamaForCausalLM, but .* sequence classifier"):
        await fetch_classifier(await open_snapshot("team/model", None, settings))
    assert WEIGHTS not in hub.sent
