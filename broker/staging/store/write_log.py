"""Logs what jobs have written at the gateway, to tell one job's file from another's and from the user's."""

import json
import os
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from broker.model.actions import Ancestors, Outcome
from broker.model.ids import JobId
from broker.staging.store.database import Database, range_under
from broker.staging.store.manifest import Entry, Kind

_COLUMNS = (
    "number, member, name, path, actual, kind, mode, size, mtime, digest, outcome, was_there, follows, id"
)
_SELECT = f"SELECT {_COLUMNS} FROM writes"
_OF_WHOLE = "renamed IN (0, 1) AND number IN (SELECT value FROM json_each(?))"
_RECENT = 20


class Write(NamedTuple):
    job: JobId
    name: str  # in the job's directory
    path: str  # where it belongs, with links resolved
    actual: str  # where it is, which differs if it had to take another name or was later moved aside
    kind: Kind
    mode: int
    size: int
    mtime_ns: int
    digest: bytes  # a file's hash or a link's target; empty for a file that was appended to
    outcome: Outcome | None  # None once a retry has withdrawn it
    was_there: bool = False  # True if the same contents were at home already
    follows: int | None = None  # the write of the same job or an ancestor that this one supersedes
    id: int = 0


class OwnFile(NamedTuple):
    """A file that broker put there, and that is therefore no input."""

    stamp: str  # A file whose stamp has changed has become the user's.
    out_dir: str | None = None  # None for a renamed copy

    def lies_below(self, directory: str) -> bool:
        """Return False if the directory is, or is inside, this file's `--out-dir`, as the user named it."""
        return not self.out_dir or not f"{directory}/".startswith(f"{self.out_dir}/")


def stamp_of(kind: Kind, size: int, mtime_ns: int) -> str:
    return f"{size}:{mtime_ns // 10**9}" if kind is Kind.FILE else kind.name


class WriteLog:
    """A write is logged before it is made, and both happen under `naming`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.naming = threading.Lock()

    def last_id(self) -> int:
        """Return the last write's id. No delivery is half done, so a later scan sees all writes up to it."""
        with self.naming:
            rows = self._database.rows("SELECT seq FROM sqlite_sequence WHERE name = 'writes'")
        return rows[0][0] if rows else 0

    def add(
        self, writes: Iterable[Write], own: dict[str, OwnFile], moved: Iterable[tuple[str, bytes, str]]
    ) -> None:
        """`moved` has the path, the digest and the new path of each file that is set aside."""
        now, encode = int(time.time()), os.fsencode
        with self._database.transaction():
            self._database.execute_many(
                "UPDATE writes SET renamed = 1, actual = ? WHERE path = ? AND renamed = 0 AND digest = ?",
                ((encode(new), encode(path), digest) for path, digest, new in moved),
            )
            self._database.execute_many(
                f"INSERT INTO writes ({_COLUMNS}, renamed, written_at) VALUES ({', '.join('?' * 16)})",
                (_row(each, now) for each in writes),
            )
            rows = ((encode(path), stamp, top and encode(top)) for path, (stamp, top) in own.items())
            self._database.execute_many("INSERT OR REPLACE INTO own_files VALUES (?, ?, ?)", rows)

    def of_job(self, job: JobId) -> list[Write]:
        query = f"{_SELECT} WHERE number = ? AND member IS ? AND outcome IS NOT NULL ORDER BY id"
        return list(map(_write, self._database.rows(query, *job)))

    def at_home(self, job: JobId, outcome: Outcome) -> list[Entry]:
        """List the files that the job's attempts with this outcome wrote, as they are now."""
        entries = {}
        for each in (each for each in self.of_job(job) if each.outcome is outcome and each.name):
            with suppress(OSError):  # The user may have removed it.
                target = os.readlink(each.actual) if os.path.islink(each.actual) else ""
                entries[each.name] = Entry.of(each.name, each.actual, os.lstat(each.actual), target)
        return [entries[name] for name in sorted(entries)]

    def recent_at(self, path: str) -> list[Write]:
        """Return the latest writes that were delivered under exactly this name."""
        query = f"{_SELECT} WHERE path = ? AND renamed = 0 ORDER BY number DESC, id DESC LIMIT {_RECENT}"
        return list(map(_write, self._database.rows(query, os.fsencode(path))))

    def of_ancestors_at(self, ancestors: Ancestors, paths: Collection[str]) -> list[Write]:
        query, numbers = f"{_SELECT} WHERE path IN (...) AND {_OF_WHOLE}", json.dumps(list(ancestors.whole))
        encoded = list(map(os.fsencode, paths)) if ancestors.whole else []
        rows = self._database.rows_among(query, encoded, numbers)
        singles = (each for job in ancestors.members for each in self.of_job(job) if each.path in paths)
        return _in_order(*map(_write, rows), *singles)

    def of_submissions_under(self, numbers: Collection[int], path: str) -> list[Write]:
        """Return these submissions' writes at a path and beneath it."""
        listed = json.dumps(list(numbers))
        rows = self._database.rows(f"{_SELECT} WHERE path = ? AND {_OF_WHOLE}", os.fsencode(path), listed)
        beneath = f"{_SELECT} WHERE path >= ? AND path < ? AND {_OF_WHOLE}"
        rows += self._database.rows(beneath, *range_under(path), listed)
        return _in_order(*map(_write, rows))

    def withdraw_failed(self, jobs: Iterable[JobId]) -> None:
        """Withdraw what these jobs' failed attempts wrote, so that no later job is given it."""
        self._database.execute_many(
            "UPDATE writes SET outcome = NULL WHERE number = ? AND member IS ? AND outcome = 'failed'", jobs
        )

    def failed_writes(self, job: JobId) -> list[Write]:
        """Return all that the job's failed attempts wrote, whether or not it has been withdrawn."""
        query = f"{_SELECT} WHERE number = ? AND member IS ? AND coalesce(outcome, 'failed') = 'failed'"
        return list(map(_write, self._database.rows(query, *job)))

    def own_files(self, directory: str) -> dict[str, OwnFile]:
        query = "SELECT * FROM own_files WHERE path >= ? AND path < ?"
        rows = self._database.rows(query, *range_under(directory))
        return {os.fsdecode(path): OwnFile(stamp, top and os.fsdecode(top)) for path, stamp, top in rows}

    def prune(self, cutoff: float, oldest_needed: int | None) -> None:
        """Delete old writes, except those that a retry or a descendant could not infer from the files."""
        old = "written_at < ? AND id <= coalesce(?, id)"
        plain = "NOT renamed AND outcome IN ('done', 'continued')"
        self._database.execute(f"DELETE FROM writes WHERE {old} AND {plain}", cutoff, oldest_needed)
        query = f"SELECT id, coalesce(actual, path) FROM writes WHERE {old}"
        rows = self._database.rows(query, cutoff, oldest_needed)
        self._database.execute_many("DELETE FROM writes WHERE id = ?", _gone(rows))
        rows = self._database.rows("SELECT path, path FROM own_files")
        self._database.execute_many("DELETE FROM own_files WHERE path = ?", _gone(rows))


def _gone(rows: Iterable[tuple[object, bytes]]) -> Iterator[tuple[object]]:
    return ((key,) for key, path in rows if not os.path.lexists(path))


def _in_order(*writes: Write) -> list[Write]:
    return sorted({each.id: each for each in writes if each.outcome}.values(), key=lambda each: each.id)


def _row(each: Write, now: int) -> tuple[object, ...]:
    is_renamed = each.actual != each.path
    paths = (os.fsencode(each.name), os.fsencode(each.path), os.fsencode(each.actual) if is_renamed else None)
    contents = (each.kind.value, each.mode, each.size, each.mtime_ns, each.digest)
    outcome = each.outcome and each.outcome.value
    return (*each.job, *paths, *contents, outcome, each.was_there, each.follows, None, is_renamed, now)


def _write(row: Any) -> Write:
    number, member, name, path, actual, kind, mode, size, mtime, digest, outcome, was_there, follows, id = row
    job, kind, outcome = JobId(number, member), Kind(kind), outcome and Outcome(outcome)
    name, path, actual = os.fsdecode(name), os.fsdecode(path), os.fsdecode(actual or path)
    return Write(job, name, path, actual, kind, mode, size, mtime, digest, outcome, was_there, follows, id)
