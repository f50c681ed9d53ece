import shutil

import pytest


@pytest.fixture
def folder(tiny_model, tmp_path):
    """A copy of the tiny model, which a test may change."""
    return shutil.copytree(tiny_model, tmp_path / "model")
