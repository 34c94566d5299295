"""What both kinds of database must do, and what is particular to SQLite."""

import os
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text, update

from broker.daemon.identity import sole_owner
from broker.model.errors import UnavailableError
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Changes, Usage
from broker.model.spec import Array
from broker.model.states import State
from broker.store import commit, cursors, drmaa, drmaa2, queries, schema_version, tables, usage
from broker.store.database import StoreError
from broker.store.sqlite import SQLite
from broker.store.store import Store
from tests.store.samples import TEXT, add, contents, every_record


def test_every_record_comes_back_as_it_was_committed(database):
    changes = every_record()
    database.write(lambda connection: commit.commit(connection, changes))
    snapshot = database.read(commit.load)
    assert (snapshot.next_number, snapshot.submissions) == (8, changes.accepted)
    for kind in ("jobs", "allocations", "sites"):
        assert getattr(snapshot, kind) == list(getattr(changes, kind).values())
    assert database.read(lambda c: queries.log_entries(c, (), 0, 9)) == [(1, *changes.log)]
    assert database.read(lambda c: queries.by_key(c, TEXT, TEXT)) == [7]

    database.write(lambda c: commit.commit(c, Changes(allocations={"token": None}, sites={"site": None})))
    snapshot = database.read(commit.load)
    assert (snapshot.allocations, snapshot.sites) == ([], [])


def test_queries_find_what_they_name(database):
    add(database, key=drmaa.key_of("a", "f" * 32), array=Array(Indices.span(1, 3)))
    add(database, State.HELD, key=drmaa.key_of("a-b", "0" * 32))
    ids = database.read(lambda c: queries.resolve(c, ["1", "1.2", "last"], sole_owner()))
    assert list(database.read(lambda c: queries.counts(c, ids)).values()) == [
        {"done": 3},
        {"done": 1},
        {"held": 1},
    ]
    assert database.read(lambda c: queries.newest(c, live_only=True, before=2**31 - 1, limit=5)) == [JobId(2)]
    assert database.read(lambda c: drmaa.members(c, "a")) == [JobId(1)]
    assert [database.write(lambda c: drmaa.reap(c, JobId(1, 2), "t")) for _ in range(2)] == [True, False]


def test_usage_sessions_and_cursors_are_kept(database):
    figures = {"runs": 1, "core_s": 1800.0, "gpu_s": 0.0, "wait_s": 3.0, "cost": 0.25}
    runs = [Usage(hour=hour, owner="me", project=TEXT, site="a", **figures) for hour in (48, 49, 49)]
    session = drmaa2.Session(TEXT, "id", TEXT)

    def write(connection):
        for run in runs:
            usage.add(connection, [run])
        assert drmaa2.create(connection, session)
        drmaa2.keep_template(connection, session, "key", b"\0\xff")
        cursors.put(connection, "hook", 2**40)

    database.write(write)
    assert [(day.hour, day.runs) for day in database.read(usage.by_day)] == [(49, 3)]
    (row,) = database.read(lambda c: usage.report(c, 49 * 3600, ["project"]))
    assert (row.project, row.runs, row.core_hours, row.mean_wait_s) == (TEXT, 2, 1, 3)
    assert database.read(lambda c: (drmaa2.template(c, "key"), cursors.get(c, "hook"))) == (b"\0\xff", 2**40)


def test_a_transaction_that_fails_leaves_nothing(database):
    before = database.read(contents)
    with pytest.raises(StoreError):
        database.write(lambda c: [commit.commit(c, every_record()) for _ in range(2)])
    assert database.read(contents) == before
    assert add(database) == 1


def test_a_reader_sees_one_moment(database):
    def read(connection):
        before = contents(connection)
        add(database)
        return before == contents(connection)

    assert database.read(read)


def test_the_migrations_have_one_head_and_build_the_declared_tables(database):
    assert len(schema_version.scripts().get_heads()) == 1
    assert database.read(lambda c: compare_metadata(MigrationContext.configure(c), tables.metadata)) == []


@pytest.mark.parametrize(
    ("statement", "refusal"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "written by a newer broker .* upgrade this one"),
        ("DROP TABLE alembic_version", "tables that are not broker's"),
    ],
)
def test_a_newer_or_foreign_database_is_refused_and_left_alone(database, location, statement, refusal):
    add(database)
    database.write(lambda connection: connection.execute(text(statement)))
    before = database.read(contents)
    database.close()
    with pytest.raises(UnavailableError, match=refusal):
        Store(location)
    assert database.read(contents) == before


def test_a_garbled_record_is_reported_as_damage(database):
    add(database, State.HELD)
    database.write(lambda connection: connection.execute(update(tables.specs).values(spec='{"comm')))
    with pytest.raises(StoreError, match=r"is damaged .*broker restore"):
        database.read(commit.load)


@pytest.mark.parametrize("spoil", [lambda data: data[:5000], lambda data: b"x" * 99 + data[99:]])
def test_a_damaged_file_is_refused_and_left_alone(tmp_path, spoil):
    Store(path := str(tmp_path / "broker.db")).close()
    Path(path).write_bytes(spoilt := spoil(Path(path).read_bytes()))
    with pytest.raises(StoreError, match=f"{path} is damaged"):
        Store(path)
    assert Path(path).read_bytes() == spoilt


def test_sqlite_syncs_every_commit(tmp_path):
    with closing(SQLite(os.fspath(tmp_path / "broker.db"))) as database:
        pragmas = ("journal_mode", "synchronous")
        assert database.write(lambda c: [c.scalar(text(f"PRAGMA {name}")) for name in pragmas]) == ["wal", 2]
