"""Data sets, each with its copies at the sites."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table("data_sets", Column("id", Text, primary_key=True), Column("record", Text, nullable=False))
