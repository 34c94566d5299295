"""Back the store up, restore it, and move it to PostgreSQL. All three open the database themselves."""

import os
import secrets
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from typing import NamedTuple

from sqlalchemy import Connection, update

from broker.admin.since_backup import Latest, carry_over, read_latest
from broker.config.paths import Paths
from broker.config.settings import Settings, load_settings
from broker.daemon.multiuser.privileges import become_service
from broker.daemon.state_lock import check_not_used_elsewhere, sole_use_of
from broker.daemon.store_location import (
    check_file,
    check_file_has_tables,
    has_had_store,
    location,
    record_location,
    sqlite_path,
)
from broker.engine.lifecycle.restore import distrust
from broker.model.errors import InvalidError, NotFoundError, UnavailableError, WrongStateError
from broker.model.states import AT_SITE, State
from broker.store import backups, commit, copy, tables
from broker.store.database import Database
from broker.store.sqlite import SQLite
from broker.store.store import is_url, open_database

# A restore skips more numbers than can have been given out since the backup, so that none is used twice.
ID_GAP, LOG_GAP = 1_000_000, 1_000_000_000


class Restored(NamedTuple):
    held: int
    at_sites: int
    next_id: int
    replaced: str | None  # The store that was replaced has been moved here.
    notes: list[str]  # These name what is newer than the backup.


class Moved(NamedTuple):
    submissions: int
    database: str
    replaced: str


class _Numbers(NamedTuple):
    next_id: int = 1
    last_seq: int = 0


def _settings(paths: Paths) -> Settings:
    """Root works on a service's store as the service."""
    settings = load_settings(paths.config)
    become_service(paths, settings.service)
    return settings


def back_up(paths: Paths, file: str) -> int:
    """Return how many submissions the backup holds."""
    settings = _settings(paths)
    where = sqlite_path(paths) if os.path.exists(sqlite_path(paths)) else settings.store.url
    if not where and not has_had_store(paths):
        raise NotFoundError(f"there is no store in {paths.state} to back up; check BROKER_HOME")
    if not where or not is_url(where):
        check_not_used_elsewhere(paths.state)  # SQLite's write-ahead log is safe within one machine only.
        check_file(paths)
        where = sqlite_path(paths)
    with closing(open_database(where)) as database:
        return backups.write_backup(database, os.path.realpath(file))


def restore(paths: Paths, file: str) -> Restored:
    where = location(paths, _settings(paths))
    with (
        sole_use_of(paths.state),
        backups.draft_beside(sqlite_path(paths)) as draft,
        closing(SQLite(draft, journal="OFF")) as new,
    ):
        backups.read_backup(os.path.abspath(file), new)
        if is_url(where):
            with closing(open_database(where)) as database:
                restored = _restore_to_server(paths, new, database)
            record_location(paths, where)
            return restored
        numbers, latest = _read_replaced_file(where)
        restored = new.write(lambda connection: _make_safe(connection, numbers, latest))
        new.close()
        backups.sync(draft)
        replaced = _set_aside(paths) if any(map(os.path.exists, (where, f"{where}-wal"))) else None
        backups.put_in_place(draft, where)
        record_location(paths, where)
        return restored._replace(replaced=replaced)


def _restore_to_server(paths: Paths, new: SQLite, database: Database) -> Restored:
    database.claim()
    numbers, latest = database.read(_numbers), read_latest(database)
    restored = new.write(lambda connection: _make_safe(connection, numbers, latest))
    if numbers.next_id > 1:
        restored = restored._replace(replaced=(replaced := _place_for_replaced(paths)))
        backups.write_backup(database, replaced)
    _overwrite(database, new)
    return restored


def move_to_server(paths: Paths) -> Moved:
    """If the move is interrupted, the file is still the store, and the move can be run again."""
    if not (url := _settings(paths).store.url):
        raise InvalidError(f"first name the database in {paths.config}, as `url` under [store]")
    if not os.path.exists(path := sqlite_path(paths)):
        raise NotFoundError(f"there is nothing to move: {path} does not exist")
    with sole_use_of(paths.state), closing(SQLite(path)) as old, closing(open_database(url)) as database:
        check_file_has_tables(paths)
        old.check_integrity()
        old.claim()
        database.claim()
        if database.read(_numbers).next_id == 1:
            _overwrite(database, old)
        elif database.read(copy.fingerprint) != old.read(copy.fingerprint):
            raise WrongStateError(
                f"the database {database.name} has jobs already; name an empty one, "
                f"or move {path} away if it is not wanted"
            )
        count = database.read(backups.count_submissions)
        old.close()
        replaced = _set_aside(paths)
        record_location(paths, url)
        return Moved(count, database.name, replaced)


def _overwrite(database: Database, new: SQLite) -> None:
    def fill(target: Connection) -> None:
        new.read(lambda source: copy.copy(source, target))
        target.execute(update(tables.tenure).values(behind=False))

    database.write(fill)


def _make_safe(connection: Connection, replaced: _Numbers, latest: Latest | None) -> Restored:
    notes, own = carry_over(connection, latest), _numbers(connection)
    next_id = max(own.next_id, replaced.next_id) + ID_GAP
    connection.execute(update(tables.installation).values(next_number=next_id))
    copy.set_counter(connection, tables.transitions.name, max(own.last_seq, replaced.last_seq) + LOG_GAP)
    snapshot = commit.load(connection)
    commit.commit(connection, distrust(snapshot, seed=secrets.randbits(128), now=time.time()))
    counts = sum((Counter(each.counts) for each in snapshot.submissions), Counter[State]())
    return Restored(counts[State.HELD], sum(counts[state] for state in AT_SITE), next_id, None, notes)


def _numbers(connection: Connection) -> _Numbers:
    return _Numbers(commit.next_number(connection), copy.counter(connection, tables.transitions.name))


def _read_replaced_file(path: str) -> tuple[_Numbers, Latest | None]:
    """The file may be damaged, since it is being replaced, so a failure to read it is no error."""
    if os.path.exists(path) and os.path.getsize(path):
        with closing(SQLite(path, journal=None)) as database, suppress(UnavailableError):
            return database.read(_numbers), read_latest(database)
    return _Numbers(), None


def _place_for_replaced(paths: Paths) -> str:
    directory = tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=paths.state)
    backups.sync(paths.state)
    return os.path.join(directory, "broker.db")


def _set_aside(paths: Paths) -> str:
    """The file goes before its WAL, since without that it would open as an older store."""
    path, kept = sqlite_path(paths), _place_for_replaced(paths)
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            os.rename(path + suffix, kept + suffix)
    backups.sync(os.path.dirname(kept))
    backups.sync(paths.state)
    return kept
