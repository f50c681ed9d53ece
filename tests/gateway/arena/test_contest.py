"""What an arena's overview is told, and whom it is told."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.installation import arena
from tests.support.waiting import eventually
from tiltyard.events import HealthChanged
from tiltyard_gateway.arena import comparison


async def test_each_key_learns_its_own_challengers_and_only_the_names_on_the_leaderboard(settings, endpoints):
    async with arena(settings, endpoints) as (yard, (a, b)):
        [shadow] = await endpoints.deploy(yard, "c", model_name="shadow", shadow=True)
        [gone] = await endpoints.deploy(yard, "d", model_name="gone")
        await yard.act(gone, "teardown")
        await yard.post("/arenas/other")
        keys = {role: await yard.key(role, role) for role in ("developer", "app")}
        keys["held"] = await yard.key("held", "developer", arena="other")
        names = {who: await yard.get("/models/names", headers=key) for who, key in keys.items()}
        assert names == {"developer": {shadow: "shadow"}, "app": {}, "held": {}}

        contest = await yard.get("/arenas/main/contest")
        assert [(one["submission_id"], one["other"]) for one in contest["comparisons"]] == [(b, a)]
        assert contest["traffic"] == pytest.approx({a: 0.9, b: 0.1})
        assert (await yard.get("/arenas/main/contest", headers=keys["developer"]))["comparisons"] == []
        assert (await yard.http.get("/arenas/main/contest", headers=keys["held"])).status_code == 403

        await yard.bus.emit(HealthChanged(submission_id=b, run=1, state="failing", reason="No.", change=1))
        await yard.until(b, lambda record: record["health"])
        assert (await yard.get("/arenas/main/contest"))["traffic"] == {a: 1}


async def test_the_time_left_goes_by_the_last_days_votes(settings, endpoints, monkeypatch):
    async def compared_after(hours):
        class Later(datetime):
            @classmethod
            def now(cls, zone):
                return datetime.now(UTC) + timedelta(hours=hours)

        monkeypatch.setattr(comparison, "datetime", Later)
        return await yard.get(f"/models/{b}/versus/{a}")

    async def counted():
        return (await yard.get(f"/models/{b}/versus/{a}"))["wins_cast"] == 4

    async with arena(settings, endpoints) as (yard, (a, b)):
        for _ in range(4):
            await yard.vote_for("I am b")
        await eventually(counted)
        soon = await compared_after(12)
        assert soon["days_left"] == pytest.approx(soon["battles_left"] / 8, rel=0.01)
        assert (await compared_after(25))["days_left"] is None
