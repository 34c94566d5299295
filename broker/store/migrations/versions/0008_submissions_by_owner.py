"""One user's newest submissions, without reading the others'."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_index("submissions_by_owner", "submissions", ["owner", "number"])
