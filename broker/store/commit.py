"""The main loop's side of the store: load what is live, and commit a step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.json import decode
from sqlalchemy import Connection, Executable, Insert, Table, bindparam, delete, insert, select, update
from sqlalchemy.dialects import postgresql

from broker.model.ids import JobId
from broker.model.records import (
    Allocation,
    Changes,
    DataSet,
    Job,
    LiveRecords,
    SiteRecord,
    Submission,
    Timing,
)
from broker.model.states import State
from broker.store import search_terms, tables, usage
from broker.store.queries import WITH_SPEC
from broker.store.rows import job_row, read_submission, submission_row, to_json

_UNFINISHED = [state for state in State if not state.is_final]


def _upsert(table: Table, *changeable: str) -> Insert:
    statement = postgresql.insert(table)
    changing = {name: statement.excluded[name] for name in changeable}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changing)


# A column that is set anew has its index rewritten, even if its value is the same.
_PUT_SUBMISSION = _upsert(tables.submissions, "live", "progress")
_PUT_JOB = _upsert(tables.jobs, "state", "record", "site", "cause", "started_at")
_UPSERTS = {
    table: _upsert(table, "record")
    for table in (tables.allocations, tables.sites, tables.data_sets, tables.timings)
}
_ADD_SPEC, _ADD_TRANSITION = insert(tables.specs), insert(tables.transitions)
_SET_NUMBER = update(tables.installation)


def installation_name(connection: Connection) -> str:
    return str(connection.scalar(select(tables.installation.c.name)))


def next_number(connection: Connection) -> int:
    return int(connection.execute(select(tables.installation.c.next_number)).scalar_one())


def load(connection: Connection) -> LiveRecords:
    submissions, jobs = tables.submissions, tables.jobs
    live = submissions.c.live.is_(True)
    rows = connection.execute(WITH_SPEC.where(live))
    unfinished = select(jobs.c.record).where(
        jobs.c.number.in_(select(submissions.c.number).where(live)), jobs.c.state.in_(_UNFINISHED)
    )
    return LiveRecords(
        next_number=next_number(connection),
        submissions=list(_compact(map(read_submission, rows))),
        jobs=[decode(record, type=Job) for record in connection.scalars(unfinished)],
        allocations=[
            decode(each, type=Allocation) for each in connection.scalars(select(tables.allocations.c.record))
        ],
        sites=[decode(each, type=SiteRecord) for each in connection.scalars(select(tables.sites.c.record))],
        usage=usage.by_day(connection),
        data_sets=[
            decode(each, type=DataSet) for each in connection.scalars(select(tables.data_sets.c.record))
        ],
        timings=[decode(each, type=Timing) for each in connection.scalars(select(tables.timings.c.record))],
    )


def _compact(submissions: Iterable[Submission]) -> Iterator[Submission]:
    """Share equal parts of specs as they are read, because memory freed later is seldom given back."""
    latest = None
    for each in submissions:
        each.spec = latest = each.spec.sharing(latest or each.spec)
        yield each


def commit(connection: Connection, changes: Changes) -> None:
    if accepted := changes.accepted:
        _write(
            connection, _ADD_SPEC, [{"number": each.number, "spec": to_json(each.spec)} for each in accepted]
        )
        _write(connection, _SET_NUMBER, [{"next_number": accepted[-1].number + 1}])
    _write(connection, _PUT_SUBMISSION, list(map(submission_row, changes.submissions.values())))
    _note_parents(connection, changes)
    _write(connection, _PUT_JOB, list(map(job_row, changes.jobs.values())))
    search_terms.add(connection, changes)
    _replace(connection, tables.allocations, "token", changes.allocations)
    _replace(connection, tables.sites, "name", changes.sites)
    _replace(connection, tables.data_sets, "id", changes.data_sets)
    _replace(connection, tables.timings, "key", changes.timings)
    usage.add(connection, changes.usage)
    _write(
        connection,
        _ADD_TRANSITION,
        [{"number": each.job.number, "record": to_json(each)} for each in changes.log],
    )


def _write(connection: Connection, statement: Executable, rows: Sequence[Mapping[str, object]]) -> None:
    if rows:
        connection.execute(statement, rows)


def _note_parents(connection: Connection, changes: Changes) -> None:
    """Once all its jobs are done, a submission cannot be retried, and has no more need of its parents."""
    parents = tables.parents
    if added := {
        (each.number, JobId.parse(parent.job or "").number)
        for each in changes.accepted
        for parent in each.spec.after
    }:
        connection.execute(insert(parents), [{"number": child, "parent": parent} for child, parent in added])
    if done := [
        {"child": each.number}
        for each in changes.submissions.values()
        if each.spec.after and set(each.counts) == {State.DONE}
    ]:
        connection.execute(delete(parents).where(parents.c.number == bindparam("child")), done)


def _replace(connection: Connection, table: Table, key: str, records: Mapping[str, Struct | None]) -> None:
    kept = [{key: name, "record": to_json(record)} for name, record in records.items() if record]
    _write(connection, _UPSERTS[table], kept)
    if removed := [{"name": name} for name, record in records.items() if not record]:
        connection.execute(delete(table).where(table.c[key] == bindparam("name")), removed)
