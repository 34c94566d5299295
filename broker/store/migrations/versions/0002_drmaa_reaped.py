"""The jobs that DRMAA programs have reaped."""

from alembic import op
from sqlalchemy import Column, Integer, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "drmaa_reaped",
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("member", Integer, primary_key=True, autoincrement=False),
        Column("token", Text, nullable=False),
    )
    op.create_index("drmaa_reaped_by_token", "drmaa_reaped", ["token"])
