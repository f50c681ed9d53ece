"""Who answers for the champion, and who follows it. A model that people have met before is safer than a new one."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from tiltyard.states import Status, SubmissionState
from tiltyard_arena.contenders import is_barred, is_held, is_suspect
from tiltyard_arena.standings import Standings

STANDS_IN_FOR = timedelta(days=1)
"""How long a champion that another has displaced goes on serving, unless its room is needed."""


def heirs(
    former_champions: Sequence[str], records: Mapping[str, SubmissionState], held_under: float | None
) -> list[SubmissionState]:
    """The former champions that could take the title back at once, latest first."""
    found = []
    for name in former_champions:
        record = records.get(name)
        if record is None or not record.serving or record.shadow or is_held(record, held_under):
            continue
        # The last holder, if it is inactive, has just been made to leave the title.
        was_stopped = name == former_champions[0] or record.stopped_by_admin or record.under_floor
        if record.status is Status.DEPLOYED or not was_stopped:
            found.append(record)
    return found


def line_of_succession(
    former_champions: Sequence[str], records: Mapping[str, SubmissionState], standings: Standings
) -> list[SubmissionState]:
    """Former champions, then the best rated challengers. A model with suspect conduct is last among them all."""
    former = heirs(former_champions, records, standings.policy.held_under)
    # One that its owner deactivated is inactive too, but has no day as a stand-in.
    willing = [record for record in former if record.status is Status.DEPLOYED or record.stands_in_until]
    challengers = [records[model.name] for model in standings.best_first()]
    line = {record.submission_id: record for record in (*willing, *challengers) if not record.champion}

    def is_last(record: SubmissionState) -> bool:
        """Among the many rivals of a former champion, one has always been luckier in its few turns."""
        is_former = record.submission_id in former_champions
        return is_barred(record, standings.policy.error_rate) if is_former else is_suspect(record)

    return sorted(line.values(), key=is_last)


def returning_champion(
    former_champions: Sequence[str], records: Mapping[str, SubmissionState]
) -> SubmissionState | None:
    """The last champion, if it has left the title vacant only to be redeployed."""
    last = records.get(former_champions[0]) if former_champions else None
    if last is None or last.champion or not last.is_active:
        return None
    return last
