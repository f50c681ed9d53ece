"""The manager's tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "submissions",
        sa.Column("number", SERIAL, primary_key=True),
        sa.Column("submission_id", sa.Text, nullable=False, unique=True),
        sa.Column("slug", sa.Text, nullable=False, index=True),
        sa.Column("status", sa.Text, nullable=False, index=True),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.create_table(
        "logs",
        sa.Column("submission_id", sa.Text, primary_key=True),
        sa.Column("line", sa.Integer, primary_key=True),
        sa.Column("timestamp", sa.DateTime(timezone=True), nullable=False),
        sa.Column("level", sa.Text, nullable=False),
        sa.Column("entry", sa.Text, nullable=False),
    )
    op.create_table(
        "answers",
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("submission_id", sa.Text),
        sa.Column("refusal", sa.Text),
    )
    op.create_table("folded_events", sa.Column("event_id", sa.Text, primary_key=True))
    cursor = op.create_table("manager_cursor", sa.Column("position", sa.BigInteger, nullable=False))
    op.bulk_insert(cursor, [{"position": 0}])
    op.create_table(
        "manager_outbox",
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("message_id", sa.Text, nullable=False),
        sa.Column("submission_id", sa.Text),
        sa.Column("ends_run", sa.Integer),
        sqlite_autoincrement=True,
    )
