"""The users whom an administrator has suspended or removed."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_table(
        "suspensions", Column("owner", Text, primary_key=True), Column("record", Text, nullable=False)
    )
