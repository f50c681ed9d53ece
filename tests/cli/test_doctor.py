from itertools import cycle
from types import SimpleNamespace

from tiltyard.stages import WORKERS
from tiltyard_cli.operations.doctor import absent_workers


async def test_a_worker_between_two_requests_for_work_is_not_absent(monkeypatch):
    never, *others = WORKERS.values()
    in_turn = cycle(others)

    async def consumers_info(_):
        return [SimpleNamespace(name=f"{next(in_turn)}-redo", num_waiting=1)]

    monkeypatch.setattr("tiltyard_cli.operations.doctor.LISTENING_PAUSE", 0)
    bus = SimpleNamespace(jetstream=SimpleNamespace(consumers_info=consumers_info))
    assert await absent_workers(bus) == [never]
