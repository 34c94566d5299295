"""Mark the attempts that are at their sites: nothing recorded what they were given."""

import json

from alembic import op
from sqlalchemy import column, select, table, update

revision = "0009"
down_revision = "0008"

_AT_SITE = ("staging-in", "queued", "running", "suspended", "staging-out")


def upgrade() -> None:
    connection, jobs = op.get_bind(), table("jobs", *map(column, ("number", "member", "state", "record")))
    for row in connection.execute(select(jobs).where(jobs.c.state.in_(_AT_SITE))).all():
        record = json.loads(row.record)
        for attempt in (record["attempts"][-1], *record.get("rivals", ())):
            attempt["has_base"] = False
        same_job = (jobs.c.number == row.number) & (jobs.c.member == row.member)
        connection.execute(update(jobs).where(same_job).values(record=json.dumps(record)))
