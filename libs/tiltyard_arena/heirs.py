"""Who follows the champion of a manual arena, where a model that people have met before is safer than a new one."""

from collections.abc import Mapping, Sequence

from tiltyard.records import Record, Status
from tiltyard_arena.standings import is_held


def heirs(former_champions: Sequence[str], records: Mapping[str, Record], held_under: float | None) -> list[Record]:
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


def returning_champion(former_champions: Sequence[str], records: Mapping[str, Record]) -> Record | None:
    """The last champion, if it has left the title vacant only to be redeployed."""
    last = records.get(former_champions[0]) if former_champions else None
    if last is None or last.champion or not last.is_active:
        return None
    return last
