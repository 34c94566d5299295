"""Records with every field filled. They are made from the types, so a new field is in them at once."""

import re

import msgspec
from msgspec import inspect
from sqlalchemy import insert, select

from broker.config.paths import Paths
from broker.model.ids import JobId
from broker.model.indices import MAX_INDEX, Indices
from broker.model.records import Allocation, Changes, Copy, DataSet, Job, LogEntry, SiteRecord, Submission
from broker.model.spec import JobSpec
from broker.model.states import CopyState, State
from broker.store import commit, tables

TEXT = 'it\'s "a" \\u0000 %s :name ? é 🧪\n'


def full(kind):
    return _value(inspect.type_info(kind))


def _value(kind):
    match kind:
        case inspect.StructType(cls=cls) if cls is Indices:
            return Indices.of([1, 2, MAX_INDEX])
        case inspect.StructType() | inspect.NamedTupleType():
            return kind.cls(**{field.name: _value(field.type) for field in kind.fields})
        case inspect.UnionType():
            return _value(kind.types[0])
        case inspect.Metadata():
            return _value(kind.type)
        case inspect.EnumType():
            return list(kind.cls)[-1]
        case inspect.LiteralType():
            return kind.values[-1]
        case inspect.DictType():
            return {_value(kind.key_type): _value(kind.value_type)}
        case inspect.TupleType():
            return tuple(map(_value, kind.item_types))
        case inspect.CollectionType():
            make = {"ListType": list, "SetType": set, "FrozenSetType": frozenset, "VarTupleType": tuple}
            return make[type(kind).__name__]([_value(kind.item_type)])
        case inspect.StrType():
            words = (each for each in ("word", "site/word") if re.search(kind.pattern, each))
            return next(words) if kind.pattern else f"{TEXT}\0"
        case inspect.BytesType():
            return bytes(range(256))
    return {inspect.IntType: 7, inspect.FloatType: 1_700_000_000.123456, inspect.BoolType: True}[type(kind)]


def every_record():
    replace = msgspec.structs.replace
    submission = replace(full(Submission), owner=TEXT, key=TEXT, counts={State.RUNNING: 3})
    after = tuple(replace(each, job="3.1") for each in submission.spec.after)
    submission.spec = replace(submission.spec, after=after, command=("x" * 3_000_000,))
    job = replace(full(Job), id=JobId(7, MAX_INDEX), state=State.RUNNING)
    job.attempt.site = "site"  # A site's name is checked in the config, and has a column of its own.
    return Changes(
        accepted=[submission],
        submissions={7: submission},
        jobs={job.id: job},
        allocations={"token": full(Allocation)},
        sites={"site": full(SiteRecord)},
        log=[full(LogEntry)],
    )


def fill_every_table(connection):
    """Tables that a commit leaves empty get a made-up row."""
    commit.commit(connection, every_record())
    copies = {"alpha": Copy("/spool/data/ref", CopyState.WHOLE, "1 2")}
    data_set = DataSet(
        id="d", owner="me", name="ref", origin="job 1", created_at=1, size=2**40, copies=copies
    )
    commit.commit(connection, Changes(data_sets={"d": data_set}))
    for table in tables.metadata.sorted_tables:
        if not connection.execute(select(table)).first():
            row = {column.name: column.type.python_type(7) for column in table.c}
            connection.execute(insert(table), row)


def contents(connection):
    return {
        table.name: sorted(map(tuple, connection.execute(select(table))), key=repr)
        for table in tables.metadata.sorted_tables
        if table is not tables.tenure
    }


def add(database, state=State.DONE, *, ended_at=100.0, key=None, **fields):
    """Commit a submission whose jobs are all in one state. Returns its number."""

    def add(connection):
        spec = JobSpec(command=("work",), **fields)
        submission = Submission(number=commit.next_number(connection), owner="me", submitted_at=1, spec=spec)
        submission.key, submission.counts = key, {state: len(submission.indices)}
        submission.ended_at = ended_at if state.is_final else None
        ids = list(map(submission.job_id, submission.indices))
        if not state.is_final:
            submission.unplaced = {state: submission.indices}
        changes = Changes(
            accepted=[submission],
            submissions={submission.number: submission},
            jobs={job: Job(id=job, state=state) for job in ids if state.is_final},
            log=[LogEntry(1, job, state) for job in ids],
        )
        commit.commit(connection, changes)
        return submission.number

    return database.write(add)


def home_for(directory, location=""):
    """The paths of an installation whose store is there."""
    directory.mkdir(exist_ok=True)
    (directory / "broker.toml").write_text(f'[store]\nurl = "{location}"' if "://" in location else "")
    return Paths(*(str(directory / name) for name in ("broker.toml", "state", "broker.sock", "broker.log")))
