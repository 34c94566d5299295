"""Find the store. A store that has gone missing is an error, and is never replaced by an empty one."""

import glob
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from broker.config.paths import Paths
from broker.config.settings import Settings
from broker.daemon.state_lock import sole_use_of
from broker.model.errors import InvalidError, UnavailableError
from broker.store import backups, schema_version
from broker.store.sqlite import SQLite
from broker.store.store import Store, is_url, open_database

_IN_SQLITE = "broker.db"


def sqlite_path(paths: Paths) -> str:
    return os.path.join(os.path.abspath(paths.state), _IN_SQLITE)


def location(paths: Paths, settings: Settings) -> str:
    """Refuse to choose between two stores, because nobody would follow the jobs in the unused one."""
    if settings.store.url and os.path.exists(sqlite_path(paths)):
        raise InvalidError(
            f"{paths.config} has a `url` under [store], but the jobs are in {sqlite_path(paths)}; "
            "`broker store move` takes them there"
        )
    return settings.store.url or sqlite_path(paths)


@contextmanager
def own_store(paths: Paths, settings: Settings) -> Iterator[Store]:
    with sole_use_of(paths.state):
        where = location(paths, settings)
        if is_url(where):
            _check_server(paths, where)
        elif has_had_store(paths):
            check_file(paths)
        else:
            _create_file(where)
        with closing(Store(where)) as store:
            record_location(paths, where)
            yield store


def record_location(paths: Paths, where: str) -> None:
    """Record the store under the name that messages use, which contains no password."""
    name = _IN_SQLITE
    if is_url(where):
        with closing(open_database(where)) as database:
            name = database.name
    if _recorded(paths) != name:
        try:
            with backups.draft_beside(_record_path(paths)) as draft:
                with open(draft, "w") as file:
                    print(name, file=file)
                backups.put_in_place(draft, _record_path(paths))
        except OSError as error:
            raise UnavailableError(
                f"cannot write {_record_path(paths)} ({error.strerror}); make room there"
            ) from None


def has_had_store(paths: Paths) -> bool:
    traces = ("broker.db", "broker.db-wal", "store", "replaced-*/broker.db")
    return any(glob.glob(trace, root_dir=paths.state) for trace in traces)


def check_file(paths: Paths) -> None:
    """Refuse a SQLite store that is left over from before a move, missing or empty."""
    if (recorded := _recorded(paths)) and recorded != _IN_SQLITE:
        raise InvalidError(
            f"the jobs are in the PostgreSQL database {recorded}, but {paths.config} has no `url` under "
            "[store]; put it back. To return to SQLite, `broker restore` a backup"
        )
    check_file_has_tables(paths)


def check_file_has_tables(paths: Paths) -> None:
    if not os.path.exists(path := sqlite_path(paths)):
        advice = f"If it was moved, put `url` back under [store] in {paths.config}. "
        raise _lost(paths, f"{path} is missing", "" if _recorded(paths) else advice)
    # SQLite deletes the write-ahead log of an empty file as it opens it, and that log may be all there is.
    if not os.path.getsize(path):
        raise _lost(paths, f"{path} is empty")
    with closing(SQLite(path, journal=None)) as database:
        if not database.read(lambda connection: schema_version.revision_of(connection, path)):
            raise _lost(paths, f"{path} is empty")


def _check_server(paths: Paths, url: str) -> None:
    if not _recorded(paths):
        return
    with closing(open_database(url)) as database:
        if not database.read(lambda connection: schema_version.revision_of(connection, database.name)):
            raise _lost(paths, f"{database.name} is empty", f"Check `url` under [store] in {paths.config}. ")


def _create_file(path: str) -> None:
    """The file gets its name once it has its tables, so an interrupted first start leaves no empty store."""
    with backups.draft_beside(path) as draft:
        with closing(SQLite(draft, journal="OFF")) as database:
            database.claim()
        backups.put_in_place(draft, path)


def _lost(paths: Paths, finding: str, advice: str = "") -> UnavailableError:
    return UnavailableError(
        f"the database {finding}, though a store has been in use here. {advice}`broker restore FILE` puts a "
        f"backup in place. To start again with no jobs, move {paths.state} away"
    )


def _record_path(paths: Paths) -> str:
    return os.path.join(paths.state, "store")


def _recorded(paths: Paths) -> str | None:
    try:
        with open(_record_path(paths), errors="replace") as file:
            return file.read().strip() or None
    except FileNotFoundError:
        return None
