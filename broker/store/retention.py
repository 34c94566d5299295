"""Delete old submissions: first the one row that makes each known, then the rest in small transactions."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, exists, select, tuple_

from broker.store import drmaa, queries
from broker.store.tables import drmaa2_templates, metadata, parents, specs, submissions

SUBMISSIONS_AT_ONCE, ROWS_AT_ONCE = 100, 2000


def candidates(connection: Connection, cutoff: float, after: int) -> list[int]:
    number = submissions.c.number
    query = select(number).where(
        submissions.c.live.is_(False), submissions.c.submitted_at < cutoff, number > after
    )
    return list(connection.scalars(query.order_by(number).limit(SUBMISSIONS_AT_ONCE)))


def expired(connection: Connection, numbers: Sequence[int], cutoff: float) -> list[int]:
    """Return the submissions that ended before the cutoff, and that nothing needs any more."""
    needed = set(connection.scalars(select(parents.c.parent).where(parents.c.parent.in_(numbers))))
    return [
        number
        for number, submission in queries.by_number(connection, set(numbers) - needed).items()
        if not submission.is_live
        and (submission.ended_at or submission.submitted_at) < cutoff
        and not drmaa.awaits_reaping(connection, submission)
    ]


def delete_submissions(connection: Connection, numbers: Sequence[int], cutoff: float) -> int:
    """Expiry is checked again, because a job may have been retried or given a child meanwhile."""
    doomed = submissions.c.number.in_(expired(connection, numbers, cutoff))
    keys = select(submissions.c.key).where(doomed)
    connection.execute(delete(drmaa2_templates).where(drmaa2_templates.c.key.in_(keys)))
    return connection.execute(delete(submissions).where(doomed)).rowcount


def partly_deleted(connection: Connection, after: int) -> list[int]:
    """A spec is the last row to go, so it marks a submission that still has rows to delete."""
    number = specs.c.number
    query = select(number).where(number > after, ~exists().where(submissions.c.number == number))
    return list(connection.scalars(query.order_by(number).limit(SUBMISSIONS_AT_ONCE)))


def delete_some_rows(connection: Connection, numbers: Sequence[int]) -> bool:
    """Return whether there may be more. Every table with a column `number` holds rows of submissions."""
    allowance = ROWS_AT_ONCE
    others = [
        each for each in metadata.tables.values() if "number" in each.c and each not in (submissions, specs)
    ]
    for table in (*others, specs):
        some = select(*table.primary_key).where(table.c.number.in_(numbers)).limit(allowance)
        allowance -= connection.execute(delete(table).where(tuple_(*table.primary_key).in_(some))).rowcount
        if not allowance:
            return True
    return False
