"""Browsers' sessions, sign-in tickets, and who opened a battle and which request voted on it."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    for name in ("sessions", "sign_in_tickets"):
        op.create_table(
            name,
            sa.Column("sha256", sa.Text, primary_key=True),
            sa.Column("key_name", sa.Text, nullable=False, index=True),
            sa.Column("key_proof", sa.Text, nullable=False),
            sa.Column("expires", sa.DateTime(timezone=True), nullable=False),
        )
    op.add_column("battles", sa.Column("owner", sa.Text))
    op.add_column("battles", sa.Column("vote_request_id", sa.Text))
    unvoted = sa.text("winner IS NULL")
    op.create_index("ix_battles_unvoted", "battles", ["created"], sqlite_where=unvoted, postgresql_where=unvoted)
    # Version 0.1.0 had no vote window, so for what it stored the window begins now.
    now = sa.bindparam("now", datetime.now(UTC), sa.DateTime(timezone=True))
    op.execute(sa.text("UPDATE battles SET created = :now WHERE winner IS NULL").bindparams(now))
    op.execute("UPDATE conversation_sets SET created = NULL")  # Schema 9 dates them.
