"""What workers' reports do to a record. One of an ended run, or of a stage already passed, is only logged."""

from tiltyard import events
from tiltyard.records import Record, Stage, StageTiming, Status, Waiting
from tiltyard.stages import PIPELINE, STAGE_OF_RESULT, STAGES
from tiltyard_arena.standings import is_held
from tiltyard_manager.rules import evaluations, statuses
from tiltyard_manager.rules.step import Step, printable

STAGE_EVENTS = (events.StageStarted, events.StageProgress, events.StageFailed)
REPORTS: tuple[type[events.RunEvent], ...] = (
    *STAGE_EVENTS,
    *STAGE_OF_RESULT,
    events.ServiceRemoved,
    events.LiveScored,
    events.ServiceWaiting,
)


def take_report(step: Step, record: Record, report: events.RunEvent) -> None:
    if isinstance(report, events.ServiceRemoved):
        step.log(record, f"Removed the service {report.name} of run {report.run}.")
        return
    if isinstance(report, events.LiveScored):
        old, new = record.family_friendly_live, report.live
        if not old or (new.run, new.samples) > (old.run, old.samples if old.method == new.method else 0):
            record.family_friendly_live = new
        return
    if isinstance(report, events.ServiceWaiting):
        if report.run == record.run and not record.run_ended:
            _wait(step, record, report)
        return
    if isinstance(report, events.ServiceReady) and report.role == "profiler":
        return
    stage = report.stage if isinstance(report, STAGE_EVENTS) else STAGE_OF_RESULT[type(report)]
    if report.run != record.run or record.run_ended or (stage in PIPELINE and stage != record.stage):
        step.log(record, f"Ignored {report.TYPE} of run {report.run}: its {stage} stage is not under way.")
        return
    match report:
        case events.StageStarted():
            record.stages[stage] = StageTiming(started=step.time)
            step.log(record, f"{STAGES[stage].title} started.")
        case events.StageProgress():
            record.commit = record.commit or report.commit
            record.base_commit = record.base_commit or report.base_commit
            record.reward_commit = record.reward_commit or report.reward_commit
            step.log(record, report.message, report.level)
        case events.StageFailed():
            fail_stage(step, record, stage, printable(report.reason))
        case _:
            was_held = is_held(record, step.settings.held_under)
            _note_result(step, record, report)
            _finish(step, record, stage)
            if stage is PIPELINE[-1] or (was_held and stage is Stage.FAMILY_FRIENDLY):
                evaluations.enter_arena(step, record)


def _wait(step: Step, record: Record, report: events.ServiceWaiting) -> None:
    old, reason = record.waiting, report.reason and printable(report.reason)
    since = old.since if old else step.time
    record.waiting = Waiting(reason=reason, since=since, needs_room=report.needs_room) if reason else None
    if reason != (old and old.reason):
        step.log(record, reason or f"It has a place, after {max((step.time - since).total_seconds(), 0):.0f} s.")


def _note_result(step: Step, record: Record, report: events.RunEvent) -> None:
    match report:
        case events.ModelQuantized(model=model):
            record.commit = model.commit
            record.reward_commit = model.reward_commit
            record.base_commit = model.base_commit
            record.damage = model.damage
            record.artifact = model.artifact
            record.model_architecture = model.architecture
            record.model_num_parameters = model.num_parameters
        case events.LatencyScored():
            record.latencies = [level.model_dump() for level in report.latencies]
            record.throughput_3p7s, record.profiled_on_serving_replica = report.throughput_3p7s, report.shared
            record.gpu_counts, record.cpu = report.gpu_counts, report.cpu
            step.log(record, f"Speed: {record.describe_speed()}.")
        case events.FamilyFriendlyScored():
            record.family_friendly_score = report.score
            record.family_friendly_standard_error = report.standard_error
            record.family_friendly_samples = report.samples
            record.family_friendly_judge = report.judge
            record.family_friendly_details = report.details
            step.log(record, f"Family-friendly score {record.describe_safety()}.")


def _finish(step: Step, record: Record, stage: Stage) -> None:
    timing = record.stages.setdefault(stage, StageTiming(started=step.time))
    timing.end("done", step.time)
    step.ended.append((stage, timing))
    if stage is Stage.DEPLOY:
        record.waiting = None
    step.log(record, f"{STAGES[stage].title} finished in {timing.seconds:.1f} s.")
    if stage is PIPELINE[-1]:
        statuses.deploy(step, record)
    elif stage in PIPELINE:
        record.stage = PIPELINE[PIPELINE.index(stage) + 1]


def fail_stage(step: Step, record: Record, stage: Stage, reason: str) -> None:
    """A scorer's failure marks only its score, and leaves the model serving."""
    timing = record.stages.setdefault(
        stage, StageTiming(started=record.status_since if stage is Stage.SERVE else step.time)
    )
    timing.end("failed", step.time)
    timing.error = reason
    step.ended.append((stage, timing))
    step.log(record, f"{STAGES[stage].title} failed after {timing.seconds:.1f} s. {reason}", "ERROR")
    if stage is Stage.SERVE and record.status is Status.INACTIVE:
        statuses.tear_down(step, record, "Its predictor is gone.")
    elif stage in (*PIPELINE, Stage.SERVE):
        statuses.fail(step, record, stage, reason)
