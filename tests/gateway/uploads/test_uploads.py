"""Uploads as a developer's key meets them. Nothing here is quantized, so the files need not be a real model's."""

import asyncio
import hashlib
import random
from asyncio import to_thread

import pytest
from pydantic import SecretStr

from tests.support.installation import CONTROL, running
from tests.support.uploads import developer, write_folder
from tests.support.waiting import eventually
from tiltyard import ApiError, TiltyardError
from tiltyard_artifacts.s3 import PART_BYTES
from tiltyard_artifacts.uploads import UploadManifest
from tiltyard_bus.leases import Lease, Leases

WEIGHTS = b"w" * 1000
MODEL = {"config.json": b"{}", "model.safetensors": WEIGHTS}


def stored_files(settings):
    return sorted(path for path in (settings.home / "artifacts").rglob("*") if path.is_file())


async def test_a_refused_upload_leaves_nothing(settings, tmp_path):
    async with (
        running(settings, CONTROL, upload_quota_gb=2e-6, max_repo_gb=1e-5) as yard,
        developer(yard, "ann") as ann,
        developer(yard, "big", upload_quota_gb=1) as big,
        developer(yard, "none", upload_quota_gb=0) as none,
        developer(yard, "shop", role="app") as app,
    ):
        for name in ("../config.json", "/config.json", "a/model.bin", "..", "modeling.py"):
            assert (await ann.declare({name: b"{}"})).status_code == 422
        assert (await app.declare(MODEL)).status_code == 403
        assert "may not upload" in (await none.declare(MODEL)).text
        assert "TILTYARD_MAX_REPO_GB" in (await big.declare({"model.safetensors": WEIGHTS * 11})).text
        folder = write_folder(tmp_path / "model", MODEL | {"model.safetensors": WEIGHTS * 3})
        steps = set()
        with pytest.raises(ApiError, match=r"needs 3\.0 kB, and this key's quota is 2\.0 kB") as refusal:
            await ann.upload(folder, on_progress=lambda progress: steps.add(progress.step))
        assert (refusal.value.status, steps) == (413, {"hashing"})
        with pytest.raises(TiltyardError, match="best_of"):
            await big.submit_folder(folder, generation_params={"best_of": 0})
        with pytest.raises(ApiError, match="add --upload"):
            await ann.submit({"model_repo": str(folder)})
        assert [(await key.usage()).used for key in (ann, big, none)] == [0, 0, 0]

        async def without_length(data):
            yield data

        upload_id = (await ann.declare(MODEL)).json()["upload_id"]
        for data, status in ((WEIGHTS + b"w", 413), (WEIGHTS[1:], 422), (b"x" * 1000, 422)):
            for content in (data, without_length(data)):
                response = await ann.http.put(f"/uploads/{upload_id}/model.safetensors", content=content)
                assert response.status_code == status, response.text
        for name in ("vocab.json", "..%2Fconfig.json"):
            assert (await ann.http.put(f"/uploads/{upload_id}/{name}", content=b"{}")).status_code == 404
        with pytest.raises(ApiError, match=r"lacks config\.json, model\.safetensors"):
            await ann.submit({"model_repo": "/uploads/model", "upload": upload_id})
        assert stored_files(settings) == [] and await yard.get("/models/") == {}


async def test_an_upload_resumes_by_whole_files_and_is_only_its_owners(settings, tmp_path):
    folder = write_folder(tmp_path / "My Model", MODEL | {"vocab.txt": b"", "optimizer.pt": b"state"})
    async with (
        running(settings, CONTROL) as yard,
        developer(yard, "ann") as ann,
        developer(yard, "ann-2", owner="ann") as rotated,
        developer(yard, "bob") as bob,
    ):

        def interrupt(progress):
            if progress[:2] == ("sending", "model.safetensors"):
                raise RuntimeError("interrupted")

        with pytest.raises(RuntimeError, match="interrupted"):
            await ann.upload(folder, on_progress=interrupt)
        first = await rotated.upload(folder)
        assert (first.sent, first.skipped) == ({"model.safetensors": 1000, "vocab.txt": 0}, {"config.json": 2})
        assert first.left_out == ["optimizer.pt"]
        name = await ann.submit(first.fields)
        assert name == "my-model_v1"

        async def answers_to_bob(upload_id):
            fields = {"model_repo": "/uploads/mine", "upload": upload_id}
            responses = [
                await bob.http.post("/models/submit", json=fields),
                await bob.http.put(f"/uploads/{upload_id}/config.json", content=b"{}"),
                await bob.http.delete(f"/uploads/{upload_id}"),
                await bob.http.post("/models/preview", json={"submission": fields, "exact": True}),
            ]
            assert all("This key has no upload" in response.text for response in responses)
            return [(response.status_code, response.text.replace(upload_id, "")) for response in responses]

        assert await answers_to_bob(first.upload_id) == await answers_to_bob("0" * 32)
        bobs = (await bob.declare(MODEL | {"vocab.txt": b""})).json()
        assert bobs["upload_id"] != first.upload_id and len(bobs["missing"]) == 3

        (folder / "config.json").write_bytes(b"{ }")
        second = await ann.upload(folder)
        assert second.sent == {"config.json": 3} and (await ann.usage()).used == 1005
        with pytest.raises(ApiError, match=f"Tear down {name} first"):
            await to_thread(ann.client.remove_upload, first.upload_id)
        await yard.act(name, "teardown")
        left = await to_thread(ann.client.remove_upload, first.upload_id)
        assert ([upload.upload_id for upload in left.uploads], left.used) == ([second.upload_id], 1003)

        # The store, not the database, says what has arrived.
        next(path for path in stored_files(settings) if path.read_bytes() == WEIGHTS).unlink()
        assert (await ann.upload(folder)).sent == {"model.safetensors": 1000}

        def rewrite(progress):
            if progress.step == "sending":
                (folder / "config.json").write_bytes(b"longer than it was")

        with pytest.raises(TiltyardError, match="changed during the upload"):
            await bob.upload(folder, on_progress=rewrite)


async def test_two_gateways_share_the_quota_and_each_file(settings, nats_url, postgres_url, s3_url, tmp_path):
    shared = {"nats_url": SecretStr(nats_url), "database_url": SecretStr(postgres_url), "artifact_url": s3_url}
    async with (
        running(settings, ["gateway"], **shared) as one,
        running(settings, ["gateway"], **shared, home=tmp_path / "other") as other,
        developer(one, "ann", upload_quota_gb=3e-6) as ann,
        developer(other, "ann-2", owner="ann", upload_quota_gb=3e-6) as ann_elsewhere,
        developer(one, "bob") as bob,
        developer(other, "bob-2", owner="bob") as bob_elsewhere,
    ):
        keys = [ann, ann_elsewhere] * 6
        answers = await asyncio.gather(*(key.declare({"a.bin": bytes([n]) * 1000}) for n, key in enumerate(keys)))
        assert sorted(answer.status_code for answer in answers) == [200] * 3 + [413] * 9
        assert (await ann.usage()).used == 3000

        weights = random.Random(0).randbytes(PART_BYTES + 5)  # Far past the ceiling of a JSON body.
        contents = MODEL | {"model.safetensors": weights}
        path = f"/uploads/{(await bob.declare(contents)).json()['upload_id']}/model.safetensors"

        async def stalling():
            yield weights[:-1]
            await asyncio.Event().wait()

        async def is_arriving():
            return (await bob_elsewhere.declare(contents)).json()["arriving"] == ["model.safetensors"]

        stalled = asyncio.create_task(bob.http.put(path, content=stalling()))
        await eventually(is_arriving)
        assert (await bob_elsewhere.http.put(path, content=weights)).status_code == 409
        loop = asyncio.get_running_loop()

        def hang_up_the_other(progress):
            if progress.step == "waiting":
                loop.call_soon_threadsafe(stalled.cancel)

        uploaded = await bob_elsewhere.upload(write_folder(tmp_path / "m", contents), on_progress=hang_up_the_other)
        assert stalled.cancelled() and list(uploaded.sent) == list(contents)
        assert (await bob.declare(contents)).json() == {"upload_id": uploaded.upload_id, "missing": [], "arriving": []}


async def test_a_killed_gateways_file_is_sent_again_once_its_lease_has_run_out(settings):
    declared = {"size": len(WEIGHTS), "sha256": hashlib.sha256(WEIGHTS).hexdigest()}
    file_id = UploadManifest(owner="ann", files={"model.safetensors": declared}).file_id("model.safetensors")
    half = settings.home / "artifacts" / "uploads" / "files" / file_id / ".half.part"
    async with running(settings, ["gateway"]) as yard, developer(yard, "ann") as ann:
        path = f"/uploads/{(await ann.declare(MODEL)).json()['upload_id']}/model.safetensors"
        half.parent.mkdir(parents=True)
        half.write_bytes(WEIGHTS[:500])
        leases = await Leases.open(yard.bus)
        for expires, status, left in ((2**40, 409, WEIGHTS[:500]), (1, 200, WEIGHTS)):
            await leases.bucket.put(file_id, Lease(holder="killed", expires=expires))
            assert (await ann.http.put(path, content=WEIGHTS)).status_code == status
            assert [file.read_bytes() for file in stored_files(settings)] == [left]


async def test_a_file_whose_upload_is_removed_while_it_waits_is_not_stored(settings, monkeypatch):
    async def remove_first(leases, *arguments, **options):
        monkeypatch.setattr(Leases, "run_holding", run_holding)
        await ann.http.delete(f"/uploads/{upload_id}")
        await run_holding(leases, *arguments, **options)

    run_holding = Leases.run_holding
    async with running(settings, ["gateway"]) as yard, developer(yard, "ann") as ann:
        upload_id = (await ann.declare(MODEL)).json()["upload_id"]
        monkeypatch.setattr(Leases, "run_holding", remove_first)
        assert (await ann.http.put(f"/uploads/{upload_id}/model.safetensors", content=WEIGHTS)).status_code == 404
        assert (stored_files(settings), (await ann.usage()).used) == ([], 0)


async def test_a_silent_sender_is_cut_off_and_a_slow_one_keeps_its_upload_in_use(settings, monkeypatch):
    monkeypatch.setattr("tiltyard_gateway.uploads.store.LEASE_SECONDS", 0.03)
    async with running(settings, ["gateway"]) as yard, developer(yard, "ann") as ann:
        path = f"/uploads/{(await ann.declare(MODEL)).json()['upload_id']}/model.safetensors"
        with monkeypatch.context() as impatient:
            impatient.setattr("tiltyard_gateway.uploads.verification.IDLE_SECONDS", 0.01)
            reader, writer = await asyncio.open_connection(ann.http.base_url.host, ann.http.base_url.port)
            head = f"PUT {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ann.key}\r\nContent-Length: 1000\r\n\r\n"
            writer.write(head.encode() + WEIGHTS[:500])
            assert b"The wait for more of model.safetensors took over" in await reader.readuntil(b"}")
            writer.close()
        assert stored_files(settings) == []
        times = set()

        async def was_renewed_often():
            times.add((await ann.usage()).uploads[0].last_used)
            return len(times) > 3

        async def slowly():
            yield WEIGHTS[:500]
            await eventually(was_renewed_often)
            yield WEIGHTS[500:]

        assert (await ann.http.put(path, content=slowly())).status_code == 200
        assert [file.read_bytes() for file in stored_files(settings)] == [WEIGHTS]


async def test_an_upload_goes_once_it_is_unused_and_stays_while_its_submission_lives(settings, tmp_path):
    async with running(settings, CONTROL) as yard, developer(yard, "ann") as ann:
        claimed = await ann.upload(write_folder(tmp_path / "claimed", MODEL))
        name = await ann.submit(claimed.fields)
        kept = stored_files(settings)
        await ann.upload(write_folder(tmp_path / "unclaimed", MODEL | {"model.safetensors": b"other"}))
        assert len(stored_files(settings)) == len(kept) + 2
    async with running(settings, CONTROL, upload_retention=0.01) as yard, developer(yard, "new", owner="ann") as ann:

        async def uses(size):
            return (await ann.usage()).used == size

        await eventually(lambda: uses(1002))
        assert stored_files(settings) == kept and (await ann.usage()).uploads[0].submissions == [name]
        await yard.act(name, "teardown")
        await eventually(lambda: uses(0))
        assert stored_files(settings) == []
        with pytest.raises(ApiError, match="submit FOLDER --upload"):
            await ann.submit(claimed.fields)
