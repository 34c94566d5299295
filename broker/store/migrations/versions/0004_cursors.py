"""How far each follower of the log has got."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "cursors", Column("name", Text, primary_key=True), Column("seq", BigInteger, nullable=False)
    )
