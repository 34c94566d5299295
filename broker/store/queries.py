"""The queries that answer clients. They read the store, so nobody is shown what is not committed."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.json import decode
from sqlalchemy import Connection, Select, bindparam, func, literal_column, select

from broker.model.callers import Caller
from broker.model.errors import NotFoundError
from broker.model.events import ParentProgress
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Job, LogEntry, Submission
from broker.model.states import UNSUCCESSFUL, State
from broker.store.rows import Progress, read_submission
from broker.store.tables import installation, jobs, specs, submissions, transitions

_PARAMETERS = 5000  # One statement takes no more than this.

WITH_SPEC = select(submissions, specs.c.spec).join(specs, specs.c.number == submissions.c.number)
# This expression keeps SQLite from using the index on owners in queries where another index is better.
owner_as_filter = submissions.c.owner.concat(literal_column("''"))
_BY_KEY = select(submissions.c.number).where(
    submissions.c.key == bindparam("key"), owner_as_filter == bindparam("owner")
)


class Found(NamedTuple):
    """This is what one id names: a submission, and the records of those of its jobs that have one."""

    id: JobId
    submission: Submission
    jobs: list[Job]

    @property
    def state(self) -> State:
        """Only one job has a state, and a whole array does not."""
        if self.jobs:
            return self.jobs[0].state
        index = self.id.member or 0
        return next(state for state, indices in self.submission.unplaced.items() if index in indices)


def resolve(connection: Connection, texts: Sequence[str], caller: Caller) -> list[JobId]:
    """Parse ids as typed, and check that each exists. Another user's job is reported as not found."""
    ids = [
        _last(connection, caller) if text.strip().lower() == "last" else JobId.parse(text) for text in texts
    ]
    known = by_number(connection, {each.number for each in ids})
    for number, member in ids:
        if not caller.is_admin and (number not in known or known[number].owner != caller.name):
            raise NotFoundError(f"you have no job {number}; `broker ps --all` lists yours")
        if number not in known:
            raise _unknown(connection, number)
        array = known[number].spec.array
        if member is not None and not (array and member in array.indices):
            has = f"has the indices {str(array.indices)[:80]}" if array else "is not an array"
            raise NotFoundError(f"there is no job {number}.{member}; job {number} {has}")
    return list(dict.fromkeys(ids))


def _unknown(connection: Connection, number: int) -> NotFoundError:
    if 0 < number < connection.execute(select(installation.c.next_number)).scalar_one():
        return NotFoundError(
            f"job {number} has been forgotten: it ended longer ago than `keep` under [store], or its id "
            "was skipped by `broker restore`; `broker ps --all` lists the jobs"
        )
    return NotFoundError(f"there is no job {number}; `broker ps --all` lists the jobs")


def _all_known(connection: Connection, ids: Sequence[JobId], known: Collection[int]) -> None:
    """Retention can delete a job between two queries."""
    for each in ids:
        if each.number not in known:
            raise _unknown(connection, each.number)


def _last(connection: Connection, caller: Caller) -> JobId:
    own = select(func.max(submissions.c.number)).where(submissions.c.owner == caller.name)
    if not (
        number := connection.scalar(select(installation.c.next_number - 1) if caller.is_personal else own)
    ):
        raise NotFoundError("there is no last job, since none has been submitted; see `broker submit --help`")
    return JobId(number)


def _rows_for(
    connection: Connection, query: Select[Any], column: Any, wanted: Collection[int]
) -> Iterator[Any]:
    ordered = sorted(wanted)
    for at in range(0, len(ordered), _PARAMETERS):
        yield from connection.execute(query.where(column.in_(ordered[at : at + _PARAMETERS])))


def by_number(connection: Connection, numbers: Collection[int]) -> dict[int, Submission]:
    return {
        row.number: read_submission(row)
        for row in _rows_for(connection, WITH_SPEC, submissions.c.number, numbers)
    }


def by_key(connection: Connection, owner: str, key: str) -> list[int]:
    return sorted(connection.scalars(_BY_KEY, {"key": key, "owner": owner}))


def newest(
    connection: Connection,
    *,
    live_only: bool,
    before: int | None = None,
    limit: int | None = None,
    owner: str | None = None,
) -> list[JobId]:
    query = select(submissions.c.number).order_by(submissions.c.number.desc()).limit(limit)
    if live_only:
        query = query.where(submissions.c.live.is_(True))
    if owner:
        query = query.where((owner_as_filter if live_only else submissions.c.owner) == owner)
    if before:
        query = query.where(submissions.c.number < before)
    return [JobId(number) for number in sorted(connection.scalars(query))]


def find(
    connection: Connection, ids: Sequence[JobId], states: Collection[State] | None = None
) -> list[Found]:
    """With `states`, the records of jobs in other states are left unread."""
    known = by_number(connection, {each.number for each in ids})
    _all_known(connection, ids, known)
    records = _records(connection, ids, states)
    return [Found(each, known[each.number], records.get(each, [])) for each in ids]


def _records(
    connection: Connection, ids: Sequence[JobId], states: Collection[State] | None
) -> dict[JobId, list[Job]]:
    query = select(jobs.c.record).order_by(jobs.c.number, jobs.c.member)
    if states is not None:
        query = query.where(jobs.c.state.in_(states))
    found: dict[JobId, list[Job]] = {}
    for row in _rows_for(
        connection, query, jobs.c.number, {each.number for each in ids if each.member is None}
    ):
        job = decode(row.record, type=Job)
        found.setdefault(JobId(job.id.number), []).append(job)
    members: dict[int, set[int]] = {}
    for number, member in ids:
        if member is not None:
            members.setdefault(number, set()).add(member)
    for number, wanted in members.items():
        for row in _rows_for(connection, query.where(jobs.c.number == number), jobs.c.member, wanted):
            job = decode(row.record, type=Job)
            found[job.id] = [job]
    return found


def counts(connection: Connection, ids: Sequence[JobId]) -> dict[JobId, dict[State, int]]:
    query = select(submissions.c.number, submissions.c.progress)
    rows = _rows_for(connection, query, submissions.c.number, {each.number for each in ids})
    progress = {row.number: decode(row.progress, type=Progress) for row in rows}
    _all_known(connection, ids, progress)
    records = _records(connection, [each for each in ids if each.member is not None], None)
    found = {}
    for each in ids:
        if each.member is None:
            found[each] = progress[each.number].counts
        elif each in records:
            found[each] = {records[each][0].state: 1}
        else:
            found[each] = {
                state: 1 for state, its in progress[each.number].unplaced.items() if each.member in its
            }
    return found


def parent_progress(connection: Connection, numbers: Collection[int]) -> dict[int, ParentProgress]:
    found = {}
    for number, submission in by_number(connection, numbers).items():
        ended = connection.execute(select(jobs.c.member, jobs.c.state).where(jobs.c.number == number)).all()
        unsuccessful = Indices.of(row.member for row in ended if row.state in UNSUCCESSFUL)
        for state in UNSUCCESSFUL:
            unsuccessful |= submission.unplaced.get(state, Indices())
        done = Indices.of(row.member for row in ended if row.state == State.DONE)
        found[number] = ParentProgress(
            submission.indices, done, unsuccessful, submission.spec.array is not None
        )
    return found


def last_seq(connection: Connection) -> int:
    return connection.scalar(select(func.max(transitions.c.seq))) or 0


def log_entries(
    connection: Connection, numbers: Collection[int], after: int | None, limit: int, owner: str | None = None
) -> list[tuple[int, LogEntry]]:
    """Return the first `limit` entries after a sequence number or, without one, the last `limit`."""
    seq = transitions.c.seq
    query = select(seq, transitions.c.record).limit(limit)
    query = query.order_by(seq.desc()) if after is None else query.where(seq > after).order_by(seq)
    if owner:
        query = query.join(submissions, submissions.c.number == transitions.c.number)
        query = query.where(owner_as_filter == owner)
    if numbers:
        query = query.where(transitions.c.number.in_(numbers))
    return [(row.seq, decode(row.record, type=LogEntry)) for row in sorted(connection.execute(query))]
