"""The logins that the users of a shared service have added."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "logins",
        Column("owner", Text, primary_key=True),
        Column("site", Text, primary_key=True),
        Column("record", Text, nullable=False),
    )
