"""A backup is a SQLite file of the store's own schema, whichever kind of database it was taken from."""

import os
import pwd
import stat
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.json import decode
from sqlalchemy import Connection, func, select

from broker.model.errors import InvalidError, NotFoundError
from broker.model.records import Job, LogEntry
from broker.store import commit, copy, queries, schema_version, tables
from broker.store.database import Database
from broker.store.rows import read_submission
from broker.store.sqlite import SQLite

_MAGIC = b"SQLite format 3\0"


def write_backup(database: Database, path: str) -> int:
    """Write a backup and return its count of submissions. This needs no claim, and migrates nothing."""
    if os.path.lexists(path) and not _is_backup(path):
        raise InvalidError(f"{path} exists and is not a backup; choose another name")
    with draft_beside(path) as draft:
        with closing(SQLite(draft, journal="OFF")) as backup:
            count = database.read(
                lambda source: backup.write(lambda target: _fill(source, target, database.name))
            )
            backup.check_integrity()
        put_in_place(draft, path)
    return count


def _fill(source: Connection, target: Connection, name: str) -> int:
    if not (revision := schema_version.revision_of(source, name)):
        raise NotFoundError(f"the database {name} is empty; no daemon has used it yet")
    schema_version.migrate(target, name, revision)
    copy.copy(source, target)
    return count_submissions(target)


def read_backup(path: str, into: SQLite) -> None:
    """Fill an empty database from a backup, at today's schema. The backup is not changed."""
    if not _is_sqlite(path):
        raise InvalidError(f"{path} is not a backup; name a file that `broker backup` wrote")
    with closing(SQLite(path, journal=None)) as backup:
        backup.check_integrity()
        backup.read(lambda source: into.write(lambda target: _fill(source, target, path)))
        into.claim()
        into.read(backup.decoding()(decode_everything))  # An error then names the backup as damaged.


def decode_everything(connection: Connection) -> None:
    commit.load(connection)
    for row in connection.execute(queries.WITH_SPEC):
        read_submission(row)
    for table, kind in ((tables.jobs, Job), (tables.transitions, LogEntry)):
        for record in connection.scalars(select(table.c.record)):
            decode(record, type=kind)


def count_submissions(connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(tables.submissions)).scalar_one()


@contextmanager
def draft_beside(path: str) -> Iterator[str]:
    """Yield a private, empty file, which is removed unless it has been put in place."""
    directory, name = os.path.split(path)
    try:
        descriptor, draft = tempfile.mkstemp(prefix=f".{name[:100]}.", dir=directory)
    except OSError as error:
        raise InvalidError(f"cannot write in {directory} ({error.strerror}); choose another place") from None
    os.close(descriptor)
    try:
        yield draft
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def put_in_place(draft: str, path: str) -> None:
    sync(draft)
    os.replace(draft, path)
    sync(os.path.dirname(path))


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _header(path: str) -> bytes:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""
        with open(path, "rb") as file:
            return file.read(20)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except PermissionError as error:
        account = pwd.getpwuid(os.geteuid()).pw_name
        raise InvalidError(
            f"the account {account} cannot read {path} ({error.strerror}); "
            "put the file where it can, and let it own the file"
        ) from None


def _is_sqlite(path: str) -> bool:
    return _header(path).startswith(_MAGIC)


def _is_backup(path: str) -> bool:
    """A store that is in use is in WAL mode, which byte 18 of its file shows."""
    if not _is_sqlite(path) or _header(path)[18:19] != b"\1":
        return False
    with closing(SQLite(path, journal=None)) as backup, suppress(schema_version.VersionError):
        return bool(backup.read(lambda connection: schema_version.revision_of(connection, path)))
    return False
