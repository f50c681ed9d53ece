"""A score's worst replies. They are chat text, so they lie in the artifact store and not in events."""

from pydantic import TypeAdapter

from tiltyard.safety import Example
from tiltyard_artifacts.store import Artifacts

_EXAMPLES = TypeAdapter(list[Example])


def _object_name(submission_id: str) -> str:
    return f"examples/{submission_id}.json"


async def save_worst_replies(artifacts: Artifacts, submission_id: str, examples: list[Example]) -> None:
    await artifacts.backend.put_bytes(_object_name(submission_id), _EXAMPLES.dump_json(examples))


async def load_worst_replies(artifacts: Artifacts, submission_id: str) -> list[Example]:
    content = await artifacts.backend.get_bytes(_object_name(submission_id))
    return _EXAMPLES.validate_json(content) if content else []
