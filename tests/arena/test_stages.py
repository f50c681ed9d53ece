from importlib import import_module

from tiltyard import Stage
from tiltyard_arena.stages import STAGES, WORKERS
from tiltyard_cli.embedded.services import SERVICES


def test_every_stage_is_declared_and_its_worker_can_be_run():
    assert set(STAGES) == set(Stage)
    assert all(callable(import_module(SERVICES[worker]).run) for worker in WORKERS.values())
