from tests.support.installation import HELLO, arena
from tiltyard_bus.bus_secrets import workers_key


async def test_the_referees_chats_do_not_count_against_a_model(settings, endpoints):
    async with arena(settings, endpoints) as (yard, (a, b)):
        endpoints.behaviour["a"] = 500
        referee = {"Authorization": f"Bearer {await workers_key(yard.bus)}"}
        request = {"conversation": HELLO, "submissions": [a, b]}
        assert (await yard.http.post("/battles/judged", json=request, headers=referee)).status_code == 502
        assert (await yard.http.post(f"/models/{a}/chat", json=HELLO)).status_code == 502
        assert (await yard.record(a))["recent_chats"]["failures"] == 1
