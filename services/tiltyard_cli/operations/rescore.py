"""Has a scorer do its work on a submission again."""

import uuid
from datetime import UTC, datetime

from tiltyard.errors import PermanentError
from tiltyard.events import SubmissionDeployed
from tiltyard_arena.stages import SCORERS, WORKERS
from tiltyard_bus import Bus
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.history import EventFilter, read_batches
from tiltyard_bus.messages import readable
from tiltyard_bus.redo import redo_message
from tiltyard_bus.streams import LIFE_CYCLE

SCORING_SERVICES = [WORKERS[stage] for stage in SCORERS]


async def request_rescore(bus: Bus, service: str, submission_id: str) -> int:
    """Send a scorer the submission's latest deployment again, and return the number of that run."""
    service = service.strip().lower().replace("_", "-")
    if service not in SCORING_SERVICES:
        raise PermanentError(
            f"--to takes {' or '.join(SCORING_SERVICES)}. For other stages, use `redeploy` or `evaluate`."
        )
    latest = None
    async for messages in read_batches(bus, LIFE_CYCLE):
        for message in filter(EventFilter(submission_id, [SubmissionDeployed.TYPE]).matches, messages):
            latest = readable(message) or latest
    if latest is None or not isinstance(latest.data, SubmissionDeployed):
        raise PermanentError(f"The stream has no deployment of {submission_id}. `tiltyard list` shows the ids.")
    deployed = latest.data
    ended_runs = await EndedRuns.open(bus)
    if await ended_runs.has_ended(deployed):
        raise PermanentError(f"{submission_id} is not serving. Redeploy it, which scores it again.")
    if service == "profiler" and deployed.submission_type != "basic":
        raise PermanentError(f"{submission_id} is a {deployed.submission_type}, and only a model can be profiled.")
    await bus.publish_raw(*redo_message(latest, service, str(uuid.uuid4()), datetime.now(UTC)))
    return deployed.run
