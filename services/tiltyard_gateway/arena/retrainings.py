"""Asks the trainer to learn from an arena's votes, hands it the pairs, and enters its challenger."""

import hashlib
from datetime import UTC, datetime

from tiltyard.battles import PreferencePage
from tiltyard.events import SubmissionRequested
from tiltyard.records import LogEntry
from tiltyard.states import Status, SubmissionState
from tiltyard.submissions import ModelSubmission, TrainedReward, as_stated
from tiltyard.training import FEWEST_PAIRS, Retraining
from tiltyard_bus.protocols.retrainings import ArenaRetrainings
from tiltyard_gateway.arena.battle_history import BattleFilter
from tiltyard_gateway.arena.preferences import preferences_after
from tiltyard_gateway.arena.retention import seconds_before
from tiltyard_gateway.errors import Conflict
from tiltyard_gateway.gateway import Gateway
from tiltyard_gateway.submissions.live_models import LiveArena
from tiltyard_gateway.submissions.manager_client import IdempotencyKey

_NAME_SUFFIX = " + reward of "


async def retrainings_of(gateway: Gateway, arena: str) -> ArenaRetrainings:
    return await gateway.retrainings.get(arena) or ArenaRetrainings()


async def request_retraining(
    gateway: Gateway, arena: LiveArena, since: datetime | None, by: str, request_id: str
) -> Retraining:
    """A repeat gets the retraining that the first request began."""
    retraining_id = hashlib.sha256(f"{arena.name} {request_id}".encode()).hexdigest()[:24]
    if repeated := (await retrainings_of(gateway, arena.name)).find(retraining_id):
        return repeated
    now = datetime.now(UTC)
    retraining = Retraining(
        id=retraining_id,
        arena=arena.name,
        champion=champion_to_retrain(arena).submission_id,
        requested_by=by,
        requested=now,
        since=since,
        logs=[LogEntry(timestamp=now, level="INFO", entry="Waiting for the trainer service.")],
    )
    page = await pairs_after(gateway, retraining, "")
    if page.next is None and len(page.preferences) < FEWEST_PAIRS:
        raise Conflict(
            f"The arena {arena.name} has {len(page.preferences)} pairs, which are too few to train on. "
            f"It takes {FEWEST_PAIRS}, from people's votes between two replies whose text is still kept."
        )

    def add(stored: ArenaRetrainings | None) -> ArenaRetrainings:
        stored = stored or ArenaRetrainings()
        if stored.find(retraining_id):
            return stored
        if stored.unfinished:
            state = stored.unfinished.state
            raise Conflict(f"The arena {arena.name} has a retraining {state}. `tiltyard reward list` shows it.")
        return stored.followed_by(retraining)

    await gateway.retrainings.change(arena.name, add)
    return retraining


async def pairs_after(gateway: Gateway, retraining: Retraining, after: str) -> PreferencePage:
    # Expired text may wait for a minute before it is blanked.
    expiry = seconds_before(datetime.now(UTC), gateway.chat_retention)
    since = max(retraining.since or expiry, expiry)
    wanted = BattleFilter(retraining.arena, "people", since=since, until=retraining.requested)
    cap = (await gateway.live_models.arena(retraining.arena)).policy.voter_cap
    page = await preferences_after(gateway.database, wanted, after, voter_cap=cap, details=True)
    return page.model_copy(update={"kept_since": expiry})


async def enter_challenger(gateway: Gateway, retraining: Retraining) -> str:
    """Returns the challenger's id, also when it is asked again."""
    trained = retraining.trained_reward
    if trained is None:
        raise Conflict("It has stored no reward model.")
    request_id = trained.artifact
    if entered := await gateway.manager.submission_made_by(request_id):
        return entered
    request = challenger_request(await gateway.live_models.arena(retraining.arena), retraining, trained)
    return await gateway.manager.send(request, IdempotencyKey(request_id, request_id))


def champion_to_retrain(arena: LiveArena) -> SubmissionState:
    champion = next((record for record in arena.records.values() if record.champion), None)
    if champion is None:
        raise Conflict(
            f"The arena {arena.name} has no champion to give a reward model. Submit a model, or wait until one is up."
        )
    if rollback := arena.state.rollback:  # A challenger would show people the weights that are being withdrawn.
        raise Conflict(f"The title is being rolled back to {rollback.to}. Retrain when that one has it.")
    name, submission = champion.submission_id, champion.submission
    if not isinstance(submission, ModelSubmission):
        raise Conflict(
            f"The champion {name} is a {champion.submission_type}, which has no candidates of its own for a reward "
            "model to pick from. Train alone, with `tiltyard reward train`, and give a model that reward_repo."
        )
    params = submission.generation_params
    has_one_candidate = params.best_of == 1 and "best_of" not in champion.unstated
    if has_one_candidate or params.greedy:
        cause, fix = ("has best_of 1", "best_of=8") if has_one_candidate else ("is greedy", "temperature=1")
        raise Conflict(
            f"The champion {name} {cause}, so a reward model would have nothing to pick from. "
            f"Enter a variant with `tiltyard resubmit {name} --set {fix}`, and promote it first."
        )
    return champion


def challenger_request(arena: LiveArena, retraining: Retraining, trained: TrainedReward) -> SubmissionRequested:
    """It serves the champion's stored weights, since their source may have changed or gone."""
    former = arena.records.get(retraining.champion)
    if not (former and former.champion):
        raise Conflict(f"{retraining.champion} has lost the title meanwhile. Retrain again.")
    champion = champion_to_retrain(arena)
    model = champion.model_facts
    assert model
    own_name, _, _ = champion.model_name.partition(_NAME_SUFFIX)
    changes = {
        "model_name": f"{own_name[:150]}{_NAME_SUFFIX}{retraining.requested:%Y-%m-%d}",
        "arena": champion.arena,
        "shadow": False,
        "sweep": None,
        "reward_repo": None,
        "reward_formatter": None,
        "trained_reward": trained,
    }
    reward = {"reward_repo": None, "reward_commit": None, "reward_artifact": trained.artifact}
    request = SubmissionRequested(
        request_id=trained.artifact,
        submission=as_stated(champion.submission, champion.unstated).model_copy(update=changes),
        developer_uid=champion.developer_uid,
        is_internal_developer=champion.is_internal_developer,
        access=champion.access,
        stored=model.model_copy(update=reward),
    )
    _require_new(request, arena)
    return request


def _require_new(request: SubmissionRequested, arena: LiveArena) -> None:
    """Without new votes the same model comes out, which would only split the challengers' share of the chats."""
    but_for_names: dict[str, bool | set[str]] = {"model_name": True, "trained_reward": {"artifact"}}
    wanted = request.submission.model_dump(exclude=but_for_names)
    for record in arena.records.values():
        is_live = record.status in (Status.PENDING, Status.DEPLOYED)
        if is_live and as_stated(record.submission, record.unstated).model_dump(exclude=but_for_names) == wanted:
            raise Conflict(f"{record.submission_id} has learned from the same pairs. Retrain after more votes.")
