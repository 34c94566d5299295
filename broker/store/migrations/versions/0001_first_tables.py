"""Submissions, jobs, allocations, sites and the log of transitions."""

import secrets

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    installation = op.create_table(
        "installation",
        Column("name", Text, primary_key=True),
        Column("next_number", Integer, nullable=False),
    )
    op.bulk_insert(installation, [{"name": secrets.token_hex(6), "next_number": 1}])
    op.create_table(
        "submissions",
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("owner", Text, nullable=False),
        Column("key", Text().with_variant(Text(collation="C"), "postgresql")),
        Column("submitted_at", Double, nullable=False),
        Column("live", Boolean, nullable=False),
        Column("progress", Text, nullable=False),
    )
    op.create_index("submissions_by_key", "submissions", ["key"])
    op.create_index("submissions_by_live", "submissions", ["live", "number"])
    op.create_table(
        "specs",
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("spec", Text, nullable=False),
    )
    op.create_table(
        "jobs",
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("member", Integer, primary_key=True, autoincrement=False),
        Column("state", Text, nullable=False),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "allocations", Column("token", Text, primary_key=True), Column("record", Text, nullable=False)
    )
    op.create_table("sites", Column("name", Text, primary_key=True), Column("record", Text, nullable=False))
    op.create_table(
        "transitions",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("number", Integer, nullable=False),
        Column("record", Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("transitions_by_number", "transitions", ["number"])
