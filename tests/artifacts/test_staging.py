from tiltyard.events import RunEvent
from tiltyard_artifacts.staging import clear_staging, partial_folder_of, staged_runs, staging_folder


async def test_two_builds_of_a_run_never_share_a_folder_and_all_go_with_the_run(settings):
    run, other_run = RunEvent(submission_id="a_v1", run=1), RunEvent(submission_id="a_v1", run=11)
    folder = staging_folder(settings, run)
    kept = partial_folder_of(staging_folder(settings, other_run))
    for path in (partial_folder_of(folder), partial_folder_of(folder), folder, kept):
        path.mkdir(parents=True)
    assert staged_runs(settings).count(run) == 3
    await clear_staging(settings, run)
    assert list(settings.staging.iterdir()) == [kept]
