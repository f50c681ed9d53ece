"""Arenas and their promotions. All that exists is in the arena `main`."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.create_table("arenas", sa.Column("name", sa.Text, primary_key=True), sa.Column("state", sa.Text, nullable=False))
    op.create_table(
        "promotions",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("arena", sa.Text, nullable=False, index=True),
        sa.Column("promotion", sa.Text, nullable=False),
    )
    for table in ("submissions", "battles"):
        op.add_column(table, sa.Column("arena", sa.Text, nullable=False, server_default="main"))
