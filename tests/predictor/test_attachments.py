"""What keeps one submission's reward model, and its troubles, from its neighbours on an engine."""

import pytest

from tests.support import tiny
from tiltyard.errors import PermanentError, TransientError
from tiltyard_bus.protocols.attachments import Attachments, RewardSource
from tiltyard_clients.predictor import lines_for, tagged
from tiltyard_predictor.attachments import AttachmentLoader


async def test_a_pod_makes_room_for_a_reward_model_before_it_loads_it(tmp_path):
    folders = [tiny.classifier(tmp_path / name) for name in "ab"]
    first, second = (Attachments(reward=RewardSource(repo=str(folder))) for folder in folders)
    size = (folders[0] / "model.safetensors").stat().st_size
    with pytest.raises(PermanentError, match="GB for reward models"):
        async with AttachmentLoader(None, reward_bytes=size / 2).use(first):
            pass

    loader = AttachmentLoader(None, reward_bytes=size * 1.5)
    async with loader.use(first):
        with pytest.raises(TransientError, match="leave no room"):
            async with loader.use(second):
                pass
    async with loader.use(second) as (_, reward_model):
        assert reward_model


def test_no_line_of_a_traceback_reaches_another_owner():
    log = ["Loaded.", *tagged("a_v1", "Traceback:\n  File x\nValueError: secret\n").splitlines()]
    assert lines_for("b_v1", log) == ["Loaded."]
    assert lines_for("a_v1", log) == ["Loaded.", "Traceback:", "  File x", "ValueError: secret"]
