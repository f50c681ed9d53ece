from datetime import UTC, datetime

import pytest

from tiltyard.training import Retraining
from tiltyard_bus.protocols.retrainings import ArenaRetrainings, open_retrainings
from tiltyard_trainer.claim import Claim, ClaimLost


async def test_one_trainer_has_the_work_until_its_lease_runs_out(bus):
    bucket = await open_retrainings(bus)
    retraining = Retraining(id="1", arena="main", champion="a_v1", requested_by="ann", requested=datetime.now(UTC))
    await bucket.put("main", ArenaRetrainings().followed_by(retraining))
    dead = await Claim(bucket, "main", lease_seconds=-1).take()
    heir = await Claim(bucket, "main", lease_seconds=600).take()
    for late in (dead.log("Still here."), Claim(bucket, "main", 600).take()):
        with pytest.raises(ClaimLost):
            await late
    await heir.release(counts_as_attempt=False)
    last = await Claim(bucket, "main", 600).take()
    assert last.attempt == 2
    await last.log("Done.", state="declined")
    await last.release(counts_as_attempt=True)
    with pytest.raises(ClaimLost):
        await Claim(bucket, "main", 600).take()
