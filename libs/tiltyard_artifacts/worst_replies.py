"""A score's worst replies. They are chat text, so they lie in the artifact store and not in events."""

from pydantic import TypeAdapter

from tiltyard.safety import Example
from tiltyard_artifacts.store import Artifacts

_EXAMPLES = TypeAdapter(list[Example])


async def save_worst_replies(artifacts: Artifacts, submission_id: str, examples: list[Example]) -> None:
    await artifacts.backend.put_bytes(f"examples/{submission_id}.json", _EXAMPLES.dump_json(examples))


async def load_worst_replies(artifacts: Artifacts, submission_id: str) -> list[Example]:
    content = await artifacts.backend.get_bytes(f"examples/{submission_id}.json")
    return _EXAMPLES.validate_json(content) if content else []
