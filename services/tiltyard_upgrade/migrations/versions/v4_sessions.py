"""Browsers' sessions, sign-in tickets, and who opened a battle and which request voted on it."""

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
