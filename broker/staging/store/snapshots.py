"""Stores one user's snapshots: their manifests, the packs that each needs, and when both are freed."""

import os
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Literal, NamedTuple

from blake3 import blake3

from broker.model.units import MIB
from broker.model.views import Holding
from broker.staging.store.contents import ContentReader, ContentStore, Location, PackWriter
from broker.staging.store.database import Database
from broker.staging.store.manifest import Entry, Trees, chunks_of, identity_of

_UNKNOWN_JOB = 0
WHOLE_SNAPSHOT = ""  # stands for a path when the manifest itself is gone
_ABSENT = b"absent"


class Manifest(NamedTuple):
    """The inputs of one submission, by `paths.key_of`."""

    trees: dict[bytes, list[Entry]]
    last_write: int | None = None  # if it waits for other jobs, the last write that the scan has seen


class Ended(NamedTuple):
    """A submission has stopped using these manifests."""

    number: int
    manifests: list[str]
    how: Literal["done", "failed", "retried"]


class Review(NamedTuple):
    """What the daemon knows of one user's jobs."""

    live: set[str]  # the manifests of unfinished jobs
    ended: list[Ended]  # since the last review
    oldest_claim: float  # No submit or retry that began before this is still under way.
    keep_failed_s: float


class SnapshotStore:
    def __init__(self, database: Database) -> None:
        self.contents, self.trees = ContentStore(database), Trees(database)
        self.reserved = 0  # the bytes that submits under way are about to add
        self._database = database
        self._claims: dict[str, float] = {}  # the manifests of submits in progress, and when each began
        self._finished: set[str] = set()  # manifests whose jobs are done, and that a claim has kept so far
        self._unneeded: set[str] = set()  # the manifests of failed jobs alone, as of the last review
        self._packs_to_check: set[str] | None = None  # packs that have lost a manifest; None means any pack

    def save(
        self,
        manifests: Sequence[Manifest],
        stored: Mapping[bytes, Location],
        packs: list[PackWriter],
        claim: float,
    ) -> list[str | None]:
        """Store the manifests durably, and return their names. A manifest without inputs has None."""
        names: list[str | None] = []
        chunked = {id(tree): chunks_of(tree) for each in manifests for tree in each.trees.values()}
        with self._database.transaction(durable=True):
            for pack in packs:
                pack.commit()
            for manifest in manifests:
                if not manifest.trees and manifest.last_write is None:
                    names.append(None)
                    continue
                trees = [(key, chunked[id(tree)]) for key, tree in manifest.trees.items()]
                chunk_ids = [(key, [each.id for each in chunks]) for key, chunks in trees]
                summary = repr([manifest.last_write, *chunk_ids])
                names.append(name := blake3(summary.encode()).hexdigest(12))
                if not self.has(name):
                    self._database.execute("INSERT INTO manifests VALUES (?, ?)", name, manifest.last_write)
                    self.trees.put(name, trees)
                self._note_needs(name, manifest, stored)
                self.claim(name, claim)
        return names

    def _note_needs(self, name: str, manifest: Manifest, stored: Mapping[bytes, Location]) -> None:
        needs: Counter[str] = Counter()
        for digest in {each.digest for tree in manifest.trees.values() for each in tree} & stored.keys():
            needs[stored[digest].pack] += stored[digest].size
        rows = ((pack, name, size) for pack, size in needs.items())
        self._database.execute_many("INSERT OR IGNORE INTO needs VALUES (?, ?, ?)", rows)

    def has(self, name: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM manifests WHERE name = ?", name))

    def last_write_of(self, name: str) -> int | None:
        rows = self._database.rows("SELECT last_write FROM manifests WHERE name = ?", name)
        return rows[0][0] if rows else None

    def oldest_write_needed(self) -> int | None:
        rows = self._database.rows("SELECT min(last_write) FROM manifests")
        return rows[0][0] if rows else None

    def claim(self, name: str, claim: float) -> None:
        """Keep a manifest until the daemon has had the time to commit the jobs that use it."""
        with self._database.lock:
            self._claims[name] = max(claim, self._claims.get(name, claim))
            self._unneeded.discard(name)

    def reserve(self, wanted: int, limit: int) -> int:
        """Reserve as many of these bytes as fit. Failed jobs' snapshots make room, the oldest first."""
        with self._database.lock:
            if self.contents.size() + self.reserved + wanted > limit:
                query = "SELECT manifest FROM failures GROUP BY manifest ORDER BY max(ended_at)"
                for (name,) in self._database.rows(query):
                    if name in self._unneeded and self.contents.size() + self.reserved + wanted > limit:
                        self._evict(name)
                        self._free_packs()
            granted = max(min(wanted, limit - self.contents.size() - self.reserved), 0)
            self.reserved += granted
            return granted

    def review(self, review: Review) -> None:
        """Free what no job needs. A manifest that the daemon has not heard of is kept like a failed job's."""
        if not self._database.exists:
            return
        database, now = self._database, time.time()
        with database.transaction():
            self._claims = {name: at for name, at in self._claims.items() if at >= review.oldest_claim}
            finished = self._note_ends(review, now) | self._finished
            self._finished = (finished & self._claims.keys()) - review.live
            failed = dict(database.rows("SELECT manifest, max(ended_at) FROM failures GROUP BY manifest"))
            idle = {name for (name,) in database.rows("SELECT name FROM manifests")} - review.live
            idle -= self._claims.keys()
            unknown = ((_UNKNOWN_JOB, name, now) for name in idle - finished - failed.keys())
            database.execute_many("INSERT INTO failures VALUES (?, ?, ?)", unknown)
            expired = {name for name in idle & failed.keys() if failed[name] + review.keep_failed_s <= now}
            freed = expired | ((idle & finished) - failed.keys())
            for name in freed:
                self._drop(name)
            self._unneeded = idle - freed
        self._free_packs()

    def _note_ends(self, review: Review, now: float) -> set[str]:
        finished = set()
        for number, names, how in review.ended:
            earlier = self._database.rows("SELECT manifest FROM failures WHERE number = ?", number)
            finished |= {*names, *(name for (name,) in earlier)}
            self._database.execute("DELETE FROM failures WHERE number = ?", number)
            failures = ((number, name, now) for name in names if how == "failed")
            self._database.execute_many("INSERT INTO failures VALUES (?, ?, ?)", failures)
        unknown = ((_UNKNOWN_JOB, name) for name in finished)
        self._database.execute_many("DELETE FROM failures WHERE number = ? AND manifest = ?", unknown)
        return finished

    def holdings(self) -> list[Holding]:
        with self._database.lock:
            sizes = dict(self._database.rows("SELECT name, size FROM packs"))
            needs = self._database.rows("SELECT pack, manifest FROM needs")
            live_packs = {pack for pack, name in needs if name not in self._unneeded}
            live, failed = sum(sizes.get(pack, 0) for pack in live_packs), len(self._unneeded)
            count = len(self._database.rows("SELECT 1 FROM manifests"))
            return [
                Holding(None, "snapshots", count - failed, live, removable=False),
                Holding(None, "failed-snapshots", failed, sum(sizes.values()) - live, removable=True),
            ]

    def drop_unneeded(self) -> None:
        if not self._database.exists:
            return
        with self._database.lock:
            for name in self._unneeded:
                self._drop(name)
            self._unneeded = set()
        self._free_packs()

    def _evict(self, name: str) -> None:
        """Release the packs but keep the manifest, so `retry --same` works while the files are unchanged."""
        packs = self._database.rows("SELECT pack FROM needs WHERE manifest = ?", name)
        if self._packs_to_check is not None:
            self._packs_to_check.update(pack for (pack,) in packs)
        self._database.execute("DELETE FROM needs WHERE manifest = ?", name)

    def _drop(self, name: str) -> None:
        with self._database.transaction():
            self._evict(name)
            self.trees.drop(name)
            self._database.execute("DELETE FROM manifests WHERE name = ?", name)
            self._database.execute("DELETE FROM failures WHERE manifest = ?", name)

    def _free_packs(self) -> None:
        database = self._database
        with database.lock:
            if self._packs_to_check is None:
                self._packs_to_check = {name for (name,) in database.rows("SELECT name FROM packs")} | {""}
            if not (packs := {pack for pack in self._packs_to_check if not self.contents.pinned[pack]}):
                return
            self._packs_to_check -= packs
            with database.transaction(durable=True):
                for pack in packs:
                    if not database.rows("SELECT 1 FROM needs WHERE pack = ? LIMIT 1", pack):
                        self.contents.remove(pack)
            self.contents.remove_orphans()  # This comes first, since compacting needs room.
            for pack in packs:
                self._compact(pack)
            self.contents.remove_orphans()
            database.shrink()

    @property
    def has_more_to_free(self) -> bool:
        """Tell whether a transfer or a submit has kept a review from freeing something."""
        return bool(self._packs_to_check or self._finished)

    def _compact(self, pack: str) -> None:
        """Rewrite a pack that is less than half needed, so that one small file does not keep a project."""
        database = self._database
        needs = dict(database.rows("SELECT manifest, size FROM needs WHERE pack = ?", pack))
        size = sum(size for (size,) in database.rows("SELECT size FROM packs WHERE name = ?", pack))
        if size < MIB or max(needs.values()) * 2 > size:
            return
        with closing(ContentReader(self.contents)) as reader:
            reader.find({each.digest for each in self.trees.entries_of_all(list(needs))})
            wanted = sorted((at, digest) for digest, at in reader.found.items() if at.pack == pack)
            if sum(at.size for at, _ in wanted) * 2 <= size:
                self._rewrite(pack, reader, [digest for _, digest in wanted])

    def _rewrite(self, pack: str, reader: ContentReader, digests: Collection[bytes]) -> None:
        writer = PackWriter(self.contents, reader)
        try:
            for digest in digests:
                writer.contents[digest] = writer.write(reader.read(digest))
            writer.finish()
            with self._database.transaction(durable=True):
                self.contents.remove(pack)
                writer.commit()
                self._database.execute("UPDATE needs SET pack = ? WHERE pack = ?", writer.name, pack)
        except BaseException:
            writer.discard()
            raise


class ChangedInputs:
    """Tracks uncopied inputs that have changed. Their jobs are held until the user releases them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def is_accepted(self, number: int, path: str) -> bool:
        """Tell whether the file is as it was at the last release. If not, note it for the next one."""
        key = number, os.fsencode(path)
        rows = self._database.rows("SELECT accepted FROM changes WHERE number = ? AND path = ?", *key)
        if rows == [(_state_of(key[1]),)]:
            return True
        self._database.execute("INSERT OR IGNORE INTO changes VALUES (?, ?, NULL)", *key)
        return False

    def accept(self, number: int) -> None:
        paths = self._database.rows("SELECT path FROM changes WHERE number = ?", number)
        rows = [(_state_of(path), number, path) for (path,) in paths]
        self._database.execute_many("UPDATE changes SET accepted = ? WHERE number = ? AND path = ?", rows)

    def forget(self, numbers: Iterable[int]) -> None:
        if self._database.exists:
            self._database.execute_many("DELETE FROM changes WHERE number = ?", ((each,) for each in numbers))


def _state_of(path: bytes) -> bytes:
    try:
        return identity_of(os.stat(path))
    except OSError:
        return _ABSENT
