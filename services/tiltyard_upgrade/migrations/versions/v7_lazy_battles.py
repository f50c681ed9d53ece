"""Lazy battles, battles that can be searched by their sides, and votes by signal and by length."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    _upgrade_battles()
    _create_lazy_battles()
    _upgrade_vote_counts()


def _upgrade_battles() -> None:
    for name in ("a_id", "b_id", "signal"):
        op.add_column("battles", sa.Column(name, sa.Text))
    op.add_column("battles", sa.Column("went_on_from_b", sa.Boolean))
    if op.get_bind().dialect.name == "sqlite":
        side = "json_extract(sides, '$[{}].submission_id')"
    else:
        side = "CAST(sides AS json) -> {} ->> 'submission_id'"
    # A row that is damaged must not stop the upgrade.
    op.execute(f"UPDATE battles SET a_id = {side.format(0)}, b_id = {side.format(1)} WHERE sides LIKE '[{{%}}]'")
    for name in ("a_id", "b_id"):
        op.create_index(f"ix_battles_{name}", "battles", [name, "created"])


def _create_lazy_battles() -> None:
    op.create_table(
        "lazy_battles",
        sa.Column("battle_id", sa.Text, primary_key=True),
        sa.Column("arena", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("voter", sa.Text),
        sa.Column("started", sa.DateTime(timezone=True), nullable=False),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False, index=True),
        sa.Column("conversation", sa.Text, nullable=False),
        sa.Column("replies", sa.Text, nullable=False),
        sa.Column("sides", sa.Text, nullable=False),
        sa.Column("delivered", sa.Boolean, nullable=False),
        sa.Column("turn_digest", sa.Text, index=True),
        sa.Column("exchange_digest", sa.Text, index=True),
        sa.Column("second_exchange_digest", sa.Text, index=True),
        sa.Column("regenerated", sa.Boolean, nullable=False),
        sa.Column("signal", sa.Text),
    )
    op.create_table(
        "unreported_turns",
        sa.Column("submission_id", sa.Text, primary_key=True),
        sa.Column("run", sa.Integer, primary_key=True),
        sa.Column("rival", sa.Text, primary_key=True),
        sa.Column("rival_run", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("drawn", "undelivered", "went_on")),
    )


def _upgrade_vote_counts() -> None:
    counts = ("drawn", "undelivered", "went_on", "liked", "disliked")
    turns = [f"{side}_{count}" for side in ("first", "second") for count in counts]
    for name in ("signals", *turns):
        op.add_column("pair_counts", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "vote_cells",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("first", sa.Text, primary_key=True),
        sa.Column("first_run", sa.Integer, primary_key=True),
        sa.Column("second", sa.Text, primary_key=True),
        sa.Column("second_run", sa.Integer, primary_key=True),
        sa.Column("outcome", sa.Text, primary_key=True),
        sa.Column("signal", sa.Text, primary_key=True),
        sa.Column("bucket", sa.Integer, primary_key=True),
        sa.Column("votes", sa.BigInteger, nullable=False),
        sa.Column("feature_sum", sa.BigInteger, nullable=False),
    )
    op.add_column("rater_cursor", sa.Column("without_cells", sa.BigInteger, nullable=False, server_default="0"))
