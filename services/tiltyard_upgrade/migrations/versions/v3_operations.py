"""Keys, voided votes, handovers, ratings over time, and cursors that know their stream."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def _counter(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.BigInteger, nullable=False, server_default="0")


def upgrade() -> None:
    for cursor in ("manager_cursor", "rater_cursor"):
        op.add_column(cursor, _counter("base"))
        op.add_column(cursor, sa.Column("mark", sa.DateTime(timezone=True)))
    op.add_column("manager_cursor", sa.Column("configured", sa.Text))
    op.add_column("rater_cursor", _counter("recounted"))
    op.add_column("submissions", _counter("changed"))
    op.add_column("submissions", sa.Column("handover", sa.Text))
    op.create_index("ix_submissions_changed", "submissions", ["changed"])
    op.add_column("submissions", sa.Column("owner", sa.Text, nullable=False, server_default=""))
    rows = op.get_bind().execute(sa.text("SELECT number, record FROM submissions"))
    if owners := [{"number": number, "owner": json.loads(record)["developer_uid"]} for number, record in rows]:
        op.get_bind().execute(sa.text("UPDATE submissions SET owner = :owner WHERE number = :number"), owners)
    op.create_index("ix_submissions_owner", "submissions", ["owner"])
    op.create_index("ix_battles_created", "battles", ["created"])
    op.add_column("conversation_sets", sa.Column("created", sa.DateTime(timezone=True)))
    op.create_table(
        "rating_history",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("submission_id", sa.Text, nullable=False, index=True),
        sa.Column("point", sa.Text, nullable=False),
    )
    op.create_table("voided_battles", sa.Column("battle_id", sa.Text, primary_key=True))
    op.create_table(
        "api_keys",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("sha256", sa.Text, nullable=False, unique=True),
        sa.Column("terms", sa.Text, nullable=False),
    )
