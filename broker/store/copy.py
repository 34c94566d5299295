"""Copy one database into another of the same schema and either kind. The tables are found by reflection."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, MetaData, Row, Table, column, delete, func, insert, select, table, text

from broker.store.database import StoreError
from broker.store.tables import tenure

_NOT_DATA = ("alembic_version", tenure.name)
_ROWS_AT_ONCE = 500

_SQLITE_COUNTERS = table("sqlite_sequence", column("name"), column("seq"))


def copy(source: Connection, target: Connection) -> None:
    """Replace all that the target holds, and read it back to be sure."""
    targets = _tables(target)
    for each in reversed(targets.values()):
        target.execute(delete(each))
    for name, each in _tables(source).items():
        written = 0
        for rows in _batches(source, each):
            target.execute(insert(targets[name]), [row._asdict() for row in rows])
            written += _digest(rows)
        if written != sum(map(_digest, _batches(target, targets[name]))):
            raise StoreError(f"the copy of the table {name} differs from its original; check the disk")
        if last := counter(source, name):
            set_counter(target, name, last)


def fingerprint(connection: Connection) -> dict[str, int]:
    """The result is equal for equal contents, but only within one process."""
    return {name: sum(map(_digest, _batches(connection, each))) for name, each in _tables(connection).items()}


def counter(connection: Connection, name: str) -> int:
    """Return the last number that a table gave to a row, which may have been deleted since."""
    if connection.dialect.name == "sqlite":
        return connection.scalar(select(_SQLITE_COUNTERS.c.seq).where(_SQLITE_COUNTERS.c.name == name)) or 0
    sequence = _sequence(connection, name)
    return (sequence and connection.scalar(select(func.pg_sequence_last_value(sequence)))) or 0


def set_counter(connection: Connection, name: str, last: int) -> None:
    if connection.dialect.name == "sqlite":
        connection.execute(delete(_SQLITE_COUNTERS).where(_SQLITE_COUNTERS.c.name == name))
        connection.execute(insert(_SQLITE_COUNTERS).values(name=name, seq=last))
    else:  # A rollback does not reset a PostgreSQL sequence, so it is never lowered.
        connection.execute(
            select(func.setval(_sequence(connection, name), max(last, counter(connection, name))))
        )


def _sequence(connection: Connection, name: str) -> int | None:
    query = text(
        "SELECT objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid "
        "WHERE classid = 'pg_class'::regclass AND refobjid = to_regclass(:name)"
    )
    found: int | None = connection.scalar(query, {"name": name})
    return found


def _tables(connection: Connection) -> dict[str, Table]:
    schema = MetaData()
    schema.reflect(connection)
    return {each.name: each for each in schema.sorted_tables if each.name not in _NOT_DATA}


def _batches(connection: Connection, source: Table) -> Iterator[Sequence[Row[Any]]]:
    query = select(*sorted(source.c, key=lambda each: each.name))
    return connection.execute(query, execution_options={"yield_per": _ROWS_AT_ONCE}).partitions(_ROWS_AT_ONCE)


def _digest(rows: Sequence[Row[Any]]) -> int:
    """The rows' hashes are summed, because the two databases give rows in different orders."""
    return sum(hash(tuple(row)) for row in rows)
