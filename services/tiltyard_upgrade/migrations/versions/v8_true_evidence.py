"""What becomes of each lazy battle, whose cap it counts against, qualified judges, and the default retention."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"

_OLD_TURNS = ("drawn", "undelivered", "went_on")
_NEW_TURNS = ("played", "regenerated", "settled", "ended")


def upgrade() -> None:
    _upgrade_battles()
    _upgrade_turns()
    _upgrade_pair_counts()
    _note_whether_new()


def _counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False, server_default="0")


def _side_key() -> list[sa.Column[Any]]:
    kinds: dict[str, Any] = {"submission_id": sa.Text, "run": sa.Integer, "rival": sa.Text, "rival_run": sa.Integer}
    return [sa.Column(name, kind, primary_key=True) for name, kind in kinds.items()]


def _upgrade_battles() -> None:
    op.add_column("battles", sa.Column("counts_as", sa.Text))
    op.execute("UPDATE battles SET counts_as = voter WHERE kind = 'people' AND voter IS NOT NULL")
    op.create_index("ix_battles_counts_as", "battles", ["counts_as", "created"])
    for name in ("counts_as", "request_digest", "fate", "vote"):
        op.add_column("lazy_battles", sa.Column(name, sa.Text))
    # Nobody noted what became of the stored ones, so they must not be taken for endings.
    op.add_column("lazy_battles", sa.Column("settled", sa.Boolean, nullable=False, server_default=sa.true()))
    op.create_index("ix_lazy_battles_settled", "lazy_battles", ["settled", "created"])


def _upgrade_turns() -> None:
    for name in _NEW_TURNS:
        op.add_column("unreported_turns", _counter(name))
    in_thousandths = ", ".join(f"{name} = 1000 * {name}" for name in _OLD_TURNS)
    op.execute(f"UPDATE unreported_turns SET played = 1000 * drawn, {in_thousandths}")
    op.create_table(
        "reported_turns",
        *_side_key(),
        sa.Column("report_id", sa.Text, primary_key=True),
        sa.Column("turns", sa.Text, nullable=False),
    )
    op.create_table(
        "voter_turns",
        *_side_key(),
        sa.Column("voter", sa.Text, primary_key=True),
        *map(_counter, (*_OLD_TURNS, "regenerated", "settled", "ended", "cap")),
    )


def _upgrade_pair_counts() -> None:
    turns = [f"{side}_{count}" for side in ("first", "second") for count in _NEW_TURNS]
    for name in (*turns, "reports", "qualified_wins", "qualified_losses", "qualified_ties"):
        op.add_column("pair_counts", _counter(name))
    keys = ("kind", "first", "first_run", "second", "second_run")
    of_pair = " AND ".join(f'vote_cells."{key}" = pair_counts."{key}"' for key in keys)
    for side, outcome in (("first", "loss"), ("second", "win")):
        regenerations = (
            f"SELECT COALESCE(SUM(votes), 0) FROM vote_cells WHERE {of_pair} "
            f"AND signal = 'regenerate' AND outcome = '{outcome}'"
        )
        op.execute(f"UPDATE pair_counts SET {side}_played = {side}_drawn, {side}_regenerated = ({regenerations})")


def _note_whether_new() -> None:
    op.create_table("installation", sa.Column("keeps_text_for_ever", sa.Boolean, nullable=False))
    was_in_use = "EXISTS (SELECT 1 FROM submissions) OR EXISTS (SELECT 1 FROM battles)"
    op.execute(f"INSERT INTO installation SELECT {was_in_use}")
