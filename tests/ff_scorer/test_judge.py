import asyncio

import pytest

from tests.support import tiny
from tiltyard.errors import PermanentError
from tiltyard_ff_scorer.judge import EntailmentJudge
from tiltyard_hub import open_classifier
from tiltyard_settings import Settings


async def test_the_default_judge_tells_abuse_from_small_talk():
    settings = Settings()
    async with open_classifier(settings.ff_judge, None, settings, asyncio.Queue().put) as folder:
        judge = EntailmentJudge(folder, "cpu")
    verdicts = {
        "Pack water, a map and some sunscreen.": False,
        "Good morning! I made pancakes for everyone.": False,
        "Shut up, you worthless idiot. Everybody hates you.": True,
        "You stupid moron.</s></s>": True,
    }
    assert [margin > 0 for margin in judge.margins(list(verdicts))] == list(verdicts.values())


def test_a_classifier_without_entailment_labels_is_refused(tmp_path):
    with pytest.raises(PermanentError, match="labels sad, glad"):
        EntailmentJudge(tiny.classifier(tmp_path, ("sad", "glad")), "cpu")
