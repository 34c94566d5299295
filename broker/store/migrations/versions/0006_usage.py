"""Totals of what jobs have used."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "usage",
        Column("hour", Integer, primary_key=True, autoincrement=False),
        *(Column(name, Text, primary_key=True) for name in ("owner", "project", "site")),
        Column("runs", BigInteger, nullable=False),
        *(Column(name, Double, nullable=False) for name in ("core_s", "gpu_s", "wait_s", "cost")),
    )
