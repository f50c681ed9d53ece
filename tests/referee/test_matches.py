from types import SimpleNamespace

import httpx

from tiltyard_conversations import built_in
from tiltyard_referee.matches import BATCH, Match


async def test_a_match_ends_after_a_whole_batch_without_a_battle():
    async def timed_out(*_, **__):
        return httpx.Response(504)

    gateway = SimpleNamespace(in_turn=lambda batch, _: batch(), send=timed_out)
    match = Match(gateway, None, "judge", "a_v1", "hangs_v1")
    await match.play(built_in("battle"), None)
    assert match.outcomes == {"failed": BATCH}
    assert "stopped because 16 in a row failed" in match.summary()
