import pytest

from tests.support import tiny
from tests.support.generations import CHAT
from tiltyard import ModelSubmission
from tiltyard.errors import PermanentError
from tiltyard_artifacts import open_artifacts
from tiltyard_bus.protocols.questions import PreviewQuery
from tiltyard_quantizer.preview.handler import preview


async def test_a_template_that_never_ends_is_refused_with_the_reason(folder, settings):
    endless = "{% for a in range(100000) %}{% for b in range(100000) %}{% endfor %}{% endfor %}"
    tiny.tokenizer(endless).save_pretrained(folder)
    query = PreviewQuery(submission=ModelSubmission(model_repo=str(folder)), conversation=CHAT, access=None)
    async with open_artifacts(settings) as artifacts:
        with pytest.raises(PermanentError, match="chat template took more than"):
            await preview(settings, artifacts, query)
