"""Puts what earlier versions stored into today's form, so that no service needs a branch for it."""

import json
from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import context, op

from tiltyard_upgrade.records import name_reward_of, upgrade_records

revision = "9"
down_revision = "8"


def upgrade() -> None:
    default_reward_repo = context.config.attributes["default_reward_repo"]
    _announce_again(upgrade_records(op.get_bind(), default_reward_repo))
    _upgrade_arenas(default_reward_repo)
    _recount_if_negative()
    op.drop_column("rater_cursor", "without_cells")
    _upgrade_battles()
    for lease in ("holder", "held_until"):
        op.drop_column("upload_files", lease)


def _upgrade_arenas(default_reward_repo: str | None) -> None:
    bind = op.get_bind()
    states = {name: json.loads(state) for name, state in bind.execute(sa.text("SELECT name, state FROM arenas"))}
    if bind.scalar(sa.text("SELECT paused FROM retirement")):  # That table is older than arenas.
        states.setdefault("main", {"name": "main", "line": []})["paused"] = True
    op.drop_table("retirement")
    op.execute("DELETE FROM arenas")
    for name, state in states.items():
        for reign in state["line"]:
            name_reward_of(reign["model"], default_reward_repo)
        store = sa.text("INSERT INTO arenas (name, state) VALUES (:name, :state)")
        bind.execute(store, {"name": name, "state": json.dumps(state)})


def _announce_again(names: set[str]) -> None:
    """The rater announces the pairs whose position is new. Moving `base` too keeps its place in the stream."""
    if not names:
        return
    op.execute("UPDATE rater_cursor SET recounted = recounted + 1 WHERE recounted > position")
    op.execute("UPDATE rater_cursor SET position = position + 1, base = base + 1")
    renew = 'UPDATE pair_counts SET position = (SELECT position FROM rater_cursor) WHERE :name IN ("first", "second")'
    op.get_bind().execute(sa.text(renew), [{"name": name} for name in names])


def _recount_if_negative() -> None:
    """Version 0.1.0 applied a void that is refused now, and its ratings stopped. The rater counts all votes again."""
    outcomes = "wins < 0 OR losses < 0 OR ties < 0"
    of_pairs = f"SELECT 1 FROM pair_counts WHERE {outcomes} OR first_characters < 0 OR second_characters < 0"
    if not op.get_bind().scalar(sa.text(f"{of_pairs} UNION SELECT 1 FROM voter_counts WHERE {outcomes}")):
        return
    for table in ("pair_counts", "vote_cells", "voter_counts", "counted_battles", "voided_battles"):
        op.execute(f"DELETE FROM {table}")
    op.execute("UPDATE rater_cursor SET recounted = position + 1 + (position - base)")
    op.execute("UPDATE rater_cursor SET position = position + 1, base = position + 1, mark = NULL")


def _upgrade_battles() -> None:
    op.execute("DELETE FROM battles WHERE sides NOT LIKE '[{%}]'")  # They are damaged, and the backup has them.
    # No such voter was ever admitted to a pair, so what becomes of these battles changes no count.
    of_schema_7 = "UPDATE lazy_battles SET counts_as = :kind || battle_id WHERE sides != '' AND counts_as IS NULL"
    op.execute(sa.text(of_schema_7).bindparams(kind="conversation\n"))
    now = sa.bindparam("now", datetime.now(UTC), sa.DateTime(timezone=True))
    op.execute(sa.text("UPDATE conversation_sets SET created = :now WHERE created IS NULL").bindparams(now))
