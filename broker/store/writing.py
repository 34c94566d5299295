"""The main loop's side of the store: load what is live, and commit a step."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.json import decode
from sqlalchemy import Connection, Executable, Table, bindparam, delete, insert, select, update
from sqlalchemy.dialects import postgresql

from broker.model.ids import JobId
from broker.model.records import Allocation, Changes, Job, SiteRecord, Snapshot
from broker.model.states import State
from broker.store import tables, usage
from broker.store.queries import WITH_SPEC
from broker.store.rows import read_submission, submission_row, to_json

_UNFINISHED = [state for state in State if not state.is_final]


def _upsert(table: Table) -> Executable:
    statement = postgresql.insert(table)
    changing = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changing)


_UPSERTS = {
    table: _upsert(table) for table in (tables.submissions, tables.jobs, tables.allocations, tables.sites)
}
_ADD_SPEC, _ADD_TRANSITION, _SET_NUMBER = (
    insert(tables.specs),
    insert(tables.transitions),
    update(tables.installation),
)


def installation_name(connection: Connection) -> str:
    return str(connection.scalar(select(tables.installation.c.name)))


def next_number(connection: Connection) -> int:
    return int(connection.execute(select(tables.installation.c.next_number)).scalar_one())


def load(connection: Connection) -> Snapshot:
    submissions, jobs = tables.submissions, tables.jobs
    live = submissions.c.live.is_(True)
    rows = connection.execute(WITH_SPEC.where(live))
    unfinished = select(jobs.c.record).where(
        jobs.c.number.in_(select(submissions.c.number).where(live)), jobs.c.state.in_(_UNFINISHED)
    )
    return Snapshot(
        next_number=next_number(connection),
        submissions=list(map(read_submission, rows)),
        jobs=[decode(record, type=Job) for record in connection.scalars(unfinished)],
        allocations=[
            decode(each, type=Allocation) for each in connection.scalars(select(tables.allocations.c.record))
        ],
        sites=[decode(each, type=SiteRecord) for each in connection.scalars(select(tables.sites.c.record))],
        usage=usage.by_day(connection),
    )


def commit(connection: Connection, changes: Changes) -> None:
    if accepted := changes.accepted:
        connection.execute(
            _ADD_SPEC, [{"number": each.number, "spec": to_json(each.spec)} for each in accepted]
        )
        connection.execute(_SET_NUMBER, {"next_number": accepted[-1].number + 1})
    if changes.submissions:
        connection.execute(
            _UPSERTS[tables.submissions], list(map(submission_row, changes.submissions.values()))
        )
        _note_parents(connection, changes)
    if changes.jobs:
        rows = [
            {
                "number": job.id.number,
                "member": job.id.member or 0,
                "state": job.state,
                "record": to_json(job),
            }
            for job in changes.jobs.values()
        ]
        connection.execute(_UPSERTS[tables.jobs], rows)
    _replace(connection, tables.allocations, "token", changes.allocations)
    _replace(connection, tables.sites, "name", changes.sites)
    usage.add(connection, changes.usage)
    if changes.log:
        connection.execute(
            _ADD_TRANSITION, [{"number": each.job.number, "record": to_json(each)} for each in changes.log]
        )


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
    if kept := [{key: name, "record": to_json(record)} for name, record in records.items() if record]:
        connection.execute(_UPSERTS[table], kept)
    if removed := [{"name": name} for name, record in records.items() if not record]:
        connection.execute(delete(table).where(table.c[key] == bindparam("name")), removed)
