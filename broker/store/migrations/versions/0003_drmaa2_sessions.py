"""The named sessions of DRMAA 2, and the templates of their jobs."""

from alembic import op
from sqlalchemy import Column, LargeBinary, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "drmaa2_sessions",
        Column("name", Text, primary_key=True),
        Column("id", Text, nullable=False),
        Column("contact", Text, nullable=False),
    )
    op.create_table(
        "drmaa2_templates",
        Column("key", Text, primary_key=True),
        Column("session", Text, nullable=False),
        Column("fields", LargeBinary, nullable=False),
    )
