"""Battles, votes and ratings."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def _key(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, primary_key=True) for name in names]


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _pair() -> list[sa.Column[Any]]:
    first = [*_key(sa.Text, "kind", "first"), *_key(sa.Integer, "first_run")]
    return [*first, *_key(sa.Text, "second"), *_key(sa.Integer, "second_run")]


def upgrade() -> None:
    op.bulk_insert(op.create_table("retirement", *_required(sa.Boolean, "paused")), [{"paused": False}])
    op.create_table(
        "battles",
        *_key(sa.Text, "battle_id"),
        *_required(sa.Text, "kind", "conversation", "replies", "sides"),
        *_required(sa.DateTime(timezone=True), "created"),
        sa.Column("winner", sa.Text),
        sa.Column("voter", sa.Text),
    )
    op.create_table("conversation_sets", *_key(sa.Text, "digest"), *_required(sa.Text, "conversations"))
    op.create_table(
        "gateway_outbox",
        *_key(sa.BigInteger().with_variant(sa.Integer, "sqlite"), "id"),
        *_required(sa.Text, "subject", "message_id"),
        *_required(sa.LargeBinary, "body"),
        sa.Column("submission_id", sa.Text),
        sa.Column("ends_run", sa.Integer),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "pair_counts",
        *_pair(),
        *_required(sa.BigInteger, "wins", "losses", "ties", "weighed_wins", "weighed_losses", "weighed_ties"),
        *_required(sa.BigInteger, "first_characters", "second_characters", "position"),
    )
    op.create_table(
        "voter_counts", *_pair(), *_key(sa.Text, "voter"), *_required(sa.BigInteger, "wins", "losses", "ties", "cap")
    )
    op.create_table("counted_battles", *_key(sa.Text, "battle_id"))
    op.create_table("announced_ratings", *_key(sa.Text, "kind", "submission_id"), *_required(sa.Text, "rating"))
    op.bulk_insert(op.create_table("rater_cursor", *_required(sa.BigInteger, "position")), [{"position": 0}])
