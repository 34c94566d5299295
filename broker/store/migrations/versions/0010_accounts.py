"""The uid that each name of a shared service's users had when it was first seen."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "accounts", Column("name", Text, primary_key=True), Column("uid", BigInteger, nullable=False)
    )
