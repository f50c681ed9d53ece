import pytest

from tests.support.installation import CONTROL, HELLO, running
from tests.support.manager import play_workers
from tiltyard_bus.bus_secrets import workers_key
from tiltyard_cli.embedded.host import run_services


@pytest.fixture
async def yard(settings):
    async with running(settings, CONTROL) as started:
        yield started


async def test_the_workers_key_cannot_submit_or_act(yard):
    name, headers = await yard.submit("a/b"), {"Authorization": f"Bearer {await workers_key(yard.bus)}"}
    assert (await yard.http.post("/models/submit", json={"model_repo": "a/b"}, headers=headers)).status_code == 403
    assert (await yard.http.get(f"/models/{name}/teardown", headers=headers)).status_code == 403


async def test_bad_requests_get_a_plain_detail_and_create_nothing(yard):
    cases = [
        (b"{nope", 422, "The body is not JSON (Expecting property name enclosed in double quotes: line 1, column 2)"),
        (b"", 422, "body: is required"),
        (b"[]", 422, "body: should be a JSON object"),
        (b"{}", 422, "model_repo: is required"),
        (b'{"model_rep": "a/b"}', 422, "unknown field 'model_rep': did you mean 'model_repo'?"),
        (
            b'{"model_repo": "a/b", "generation_params": {"top_k": -2}}',
            422,
            "generation_params.top_k: should be greater",
        ),
        (
            b'{"model_repo": "a/b", "generation_params": {"max_input_tokens": 50000}}',
            422,
            "generation_params.max_input",
        ),
        (b" " * 2**21, 413, "The body is larger than"),
    ]
    for body, status, detail in cases:
        response = await yard.http.post("/models/submit", content=body)
        assert (response.status_code, response.json()["detail"][: len(detail)]) == (status, detail)
    for path in ("/models/nobody_v1", "/models/nobody_v1/teardown", "/models/%00"):
        assert (await yard.http.get(path)).status_code == 404
    assert await yard.get("/models/") == {}


async def test_json_is_read_as_utf_8_whatever_the_content_type(yard):
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # What `curl -d` sends.
    response = await yard.http.post(
        "/models/submit", content='{"model_repo": "a/b"}\r\n'.encode("utf-8-sig"), headers=form
    )
    assert response.json() == {"submission_id": "a-b_v1"}
    refused = await yard.http.post("/models/submit", content='{"model_repo": "a/b"}'.encode("utf-16"))
    assert (refused.status_code, "not valid UTF-8" in refused.text) == (422, True)


async def test_an_idempotency_key_makes_a_repeat_harmless(yard):
    def submit(repo):
        return yard.http.post("/models/submit", json={"model_repo": repo}, headers={"Idempotency-Key": "once"})

    assert (await submit("a/b")).json() == (await submit("a/b")).json() == {"submission_id": "a-b_v1"}
    assert (await submit("c/d")).status_code == 409
    assert list(await yard.get("/models/")) == ["a-b_v1"]


async def test_without_a_manager_a_request_gets_503_and_is_not_lost(settings, nats_url):
    settings = settings.model_validate(dict(settings) | {"nats_url": nats_url, "answer_timeout": 0.2})
    async with running(settings, ["gateway"]) as yard:
        request = {"json": {"model_repo": "a/b"}, "headers": {"Idempotency-Key": "once"}}
        response = await yard.http.post("/models/submit", **request)
        assert (response.status_code, "Idempotency-Key: once" in response.json()["detail"]) == (503, True)
        async with run_services(settings, ["deployment-manager"]):
            await yard.until_events("submission.accepted")
            assert (await yard.http.post("/models/submit", **request)).json() == {"submission_id": "a-b_v1"}


async def test_a_chat_with_a_model_that_cannot_answer_says_why(yard):
    async def chat():
        response = await yard.http.post(f"/models/{name}/chat", json=HELLO)
        return response.status_code, response.json()["detail"]

    name = await yard.submit("a/b")
    assert await chat() == (409, f"{name} is pending, at its quantize stage. Wait until it is deployed.")
    await play_workers(yard, name)
    assert await chat() == (503, f"The predictor of {name} is starting. Try again in a few seconds.")
    assert (await yard.get(f"/models/{name}/teardown"))["status"] == "torndown"
    assert await chat() == (409, f"{name} is not serving: its status is torndown. Redeploy it to chat with it.")


async def test_the_log_can_be_read_from_any_entry(yard):
    record = await play_workers(yard, name := await yard.submit("a/b"))
    assert (await yard.get(f"/models/{name}", params={"logs_from": 2}))["logs"] == (await yard.record(name))["logs"][2:]
    assert set(record["logs"][0]) == {"timestamp", "level", "entry"}


@pytest.mark.parametrize("action", ["deactivate", "teardown"])
async def test_only_an_admin_undoes_an_admins_stop(settings, action):
    async with running(settings, CONTROL) as yard:
        owner = {"Authorization": f"Bearer {(await yard.post('/keys', {'name': 'ann'}))['key']}"}
        name = (await yard.post("/models/submit", {"model_repo": "a/b"}, headers=owner))["submission_id"]
        await yard.act(name, action)
        refusal = await yard.http.post(f"/models/{name}/redeploy", headers=owner)
        assert refusal.status_code == 409 and "only an admin" in refusal.text
        await yard.act(name, "redeploy")
        await yard.post(f"/models/{name}/{action}", headers=owner)
        assert (await yard.post(f"/models/{name}/redeploy", headers=owner))["run"] == 3


async def test_no_variant_enters_if_a_later_one_points_at_a_host_that_is_not_allowed(settings, endpoints):
    variants = [{"url": url, "model": "a"} for url in (endpoints.url, endpoints.url.replace("127.0.0.1", "localhost"))]
    async with running(settings, CONTROL, function_hosts="127.0.0.1") as yard:
        refusal = await yard.http.post("/sweeps", json={"variants": variants})
        assert (refusal.status_code, "may not point at localhost" in refusal.text) == (422, True)
        assert await yard.get("/models/") == {}
