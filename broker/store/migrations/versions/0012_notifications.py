"""The notifications that have yet to be sent, or that could not be."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "notifications",
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("seq", BigInteger, primary_key=True, autoincrement=False),
        Column("sender", Text, primary_key=True),
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("due", Double),
        Column("record", Text, nullable=False),
    )
    op.create_index("notifications_by_due", "notifications", ["due"])
