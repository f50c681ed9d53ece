"""A program that was written against a release must go on finding what it imports."""

import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.support.commands import finished

LINES = Path(__file__).with_name("released_names.txt").read_text().splitlines()


@pytest.mark.parametrize("line", [line for line in LINES if line and not line.startswith("#")])
def test_a_released_name_still_imports(line):
    owner, _, names = line.partition(":")
    found = resolve_name(owner)
    assert [name for name in names.split() if not hasattr(found, name)] == []


async def test_the_predictor_still_runs_as_a_module_with_its_flags():
    usage = await finished(sys.executable, "-m", "tiltyard_predictor", "--help")
    flags = "model reward device reward-repo reward-commit host socket port server kernels prefix-cache-gb queue"
    assert usage.status == 0 and [flag for flag in flags.split() if f"--{flag} " not in usage.out] == []
