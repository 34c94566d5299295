"""DRMAA sessions in the store.

A job belongs to a session through its idempotency key, which is committed with the job. So a submit costs
no second write, and no crash can come between the two.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select
from sqlalchemy.dialects.postgresql import insert

from broker.model.callers import Caller
from broker.model.errors import NotFoundError
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Submission
from broker.store import queries
from broker.store.queries import Found
from broker.store.tables import drmaa2_sessions, drmaa_reaped, submissions, transitions

KEY_START = "drmaa/"
NAMED = "2:"  # This starts the id of a DRMAA 2 session, and cannot start a DRMAA 1 session's name.

_REAP = insert(drmaa_reaped).on_conflict_do_nothing()


class Unreaped(NamedTuple):
    number: int
    is_array: bool
    is_live: bool
    ended: Indices


def key_of(session: str, token: str) -> str:
    """A session's name has no slash."""
    return f"{KEY_START}{session}/{token}"


def session_of(submission: Submission) -> str | None:
    parts = (submission.key or "").split("/")
    return parts[1] if len(parts) == 3 and parts[0] == "drmaa" else None


def _in(session: str) -> ColumnElement[bool]:
    # BETWEEN would not do, because PostgreSQL takes no collation in it.
    return (submissions.c.key >= key_of(session, "")) & (submissions.c.key <= key_of(session, "~"))


def members(connection: Connection, session: str) -> list[JobId]:
    """Return the session's jobs, with one id for a whole array."""
    return sorted(map(JobId, connection.scalars(select(submissions.c.number).where(_in(session)))))


def own(connection: Connection, session: str, ids: Sequence[JobId]) -> list[JobId]:
    known = queries.by_number(connection, {each.number for each in ids})

    def is_own(job: JobId) -> bool:
        if job.number not in known or session_of(known[job.number]) != session:
            return False
        array = known[job.number].spec.array
        return job.member is None or (array is not None and job.member in array.indices)

    return list(filter(is_own, dict.fromkeys(ids)))


def one_job(connection: Connection, job: JobId, caller: Caller) -> Found:
    (submission,) = queries.by_number(connection, [job.number]).values() or [None]
    if submission and caller.sees(submission.owner) and submission.spec.array and job.member is None:
        first = submission.job_id(submission.indices.runs[0][0])
        raise NotFoundError(f"{job} is a bulk job; name one of its jobs, such as {first}")
    return queries.find(connection, queries.resolve(connection, [str(job)], caller))[0]


def unreaped_since(connection: Connection, session: str, seq: int | None) -> tuple[int, list[Unreaped]]:
    """Return the point of the log to ask from next, and the session's submissions that have changed."""
    if seq is None:
        numbers = [each.number for each in members(connection, session)]
    else:
        changed = select(transitions.c.number).where(transitions.c.seq > seq)
        query = select(submissions.c.number, submissions.c.key).where(submissions.c.number.in_(changed))
        start = key_of(session, "")
        numbers = [row.number for row in connection.execute(query) if (row.key or "").startswith(start)]
    found = []
    for number, standing in queries.parent_progress(connection, numbers).items():
        ended = standing.done | standing.unsuccessful
        reaped = connection.scalars(select(drmaa_reaped.c.member).where(drmaa_reaped.c.number == number))
        found.append(
            Unreaped(number, standing.is_array, ended != standing.indices, ended - Indices.of(reaped))
        )
    return queries.last_seq(connection), found


def awaits_reaping(connection: Connection, submission: Submission) -> bool:
    session = session_of(submission) or ""
    if session.startswith(NAMED) and not connection.scalar(select(1).where(drmaa2_sessions.c.id == session)):
        return False  # The session has been destroyed.
    reaped = select(func.count()).where(drmaa_reaped.c.number == submission.number)
    return bool(session) and connection.scalar(reaped) != len(submission.indices)


def reap(connection: Connection, job: JobId, token: str) -> bool:
    """Reap the job, and tell whether this call was the first to do so."""
    return connection.scalar(_REAP.returning(drmaa_reaped.c.number), _row(job, token)) is not None


def reap_all(connection: Connection, ids: Sequence[JobId], token: str) -> None:
    known = queries.by_number(connection, {each.number for each in ids})
    rows = [
        _row(JobId(number, index), token)
        for number, member in ids
        for index in (known[number].indices if member is None else [member])
    ]
    connection.execute(_REAP, rows)


def reaped_by(connection: Connection, token: str) -> Found | None:
    """Return the job that a call reaped, for when the call is repeated because its reply was lost."""
    if not (row := connection.execute(select(drmaa_reaped).where(drmaa_reaped.c.token == token)).first()):
        return None
    job = queries.by_number(connection, [row.number])[row.number].job_id(row.member)
    return queries.find(connection, [job])[0]


def _row(job: JobId, token: str) -> dict[str, object]:
    return {"number": job.number, "member": job.member or 0, "token": token}
