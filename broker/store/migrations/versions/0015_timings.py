"""What the daemon has learnt of waits and run times."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table("timings", Column("key", Text, primary_key=True), Column("record", Text, nullable=False))
