"""Answers the gateway's query for the prompt that a submission's model would read. No weights are fetched."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiltyard_artifacts import Artifacts
from tiltyard_bus.protocols.questions import PREVIEW_SECONDS, PreviewQuery
from tiltyard_process.rpc_client import RemoteObject, UnimportedClass
from tiltyard_process.settings import Settings
from tiltyard_process.tasks import deadline
from tiltyard_quantizer.source.repository import open_submission

if TYPE_CHECKING:
    from tiltyard_quantizer.preview.renderer import PromptRenderer
else:
    PromptRenderer = UnimportedClass("tiltyard_quantizer.preview.renderer", "PromptRenderer")


async def preview(settings: Settings, artifacts: Artifacts, query: PreviewQuery) -> dict[str, Any]:
    """Render the prompt. A chat template is untrusted code, so it runs in a child that can be killed."""
    submission = query.submission
    with tempfile.TemporaryDirectory() as folder:
        async with (
            deadline(PREVIEW_SECONDS, "The preview"),
            open_submission(submission, submission.revision, None, settings, query.access, artifacts) as source,
        ):
            source.require_unchanged_base()
            await source.copy_small_files(Path(folder))
            (Path(folder) / "config.json").write_text(json.dumps(source.config))
            async with RemoteObject(PromptRenderer, Path(folder)) as child:
                return await child.call(PromptRenderer.preview, query.conversation, submission)
