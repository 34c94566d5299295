"""Who writes to the database, and which submissions others depend on."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Integer, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    tenure = op.create_table(
        "tenure",
        Column("holder", Text, primary_key=True),
        Column("commits", BigInteger, nullable=False),
        Column("behind", Boolean, nullable=False),
    )
    op.bulk_insert(tenure, [{"holder": "", "commits": 0, "behind": False}])
    op.create_table(
        "parents",
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("parent", Integer, primary_key=True, autoincrement=False),
    )
    op.create_index("parents_by_parent", "parents", ["parent"])
