"""Copies the files of one submit into the snapshot store, as far as the limits allow."""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from blake3 import blake3

from broker.model.units import MIB, format_size, plural
from broker.model.views import SnapshotProgress
from broker.staging.inputs.paths import unreadable
from broker.staging.store.contents import ContentReader, Location, PackWriter
from broker.staging.store.digests import Digests, digest_of, open_file, read_range, seconds_until_settled
from broker.staging.store.manifest import EMPTY_DIGEST, Entry, identity_of
from broker.staging.store.snapshots import Manifest, SnapshotStore

MOST_COPIED = 256 * MIB  # One submit copies no more, since home directories have small quotas.
OWN_PACK = 4 * MIB  # A file of this size has a pack of its own, so that it can be freed alone.


class CopyLimits(NamedTuple):
    store_size: int  # the `snapshots` setting
    claim: float  # when the submit began, by the monotonic clock


class Saved(NamedTuple):
    manifests: list[str | None]
    warnings: list[str]


class Copier:
    def __init__(self, store: SnapshotStore, digests: Digests, progress: SnapshotProgress) -> None:
        self._store, self._digests, self._progress = store, digests, progress
        self._reader = ContentReader(store.contents)
        self._packs = [PackWriter(store.contents, self._reader)]  # The first pack is for the small files.
        self._hashed: list[Entry] = []

    def save(
        self,
        manifests: Sequence[Manifest],
        programs: Collection[str],
        limits: CopyLimits,
        earlier: Iterable[list[Entry]] = (),
    ) -> Saved:
        """Copy the files and store the manifests, or after a failure leave nothing behind.

        The paths in `programs` are copied whatever the limits. The trees in `earlier` come from an older
        snapshot, so their files are not read again.
        """
        fixed = {id(each) for tree in earlier for each in tree}
        trees = {id(tree): tree for manifest in manifests for tree in manifest.trees.values()}
        files = [each for tree in trees.values() for each in tree if each.size]
        with closing(self._reader):
            self._digests.fill([each for each in files if not each.digest])
            self._reader.find({each.digest for each in files})
            lacking: dict[tuple[str, bytes], list[Entry]] = {}
            for each in files:
                if each.digest not in self._reader.found and id(each) not in fixed:
                    lacking.setdefault((each.path, each.identity), []).append(each)
            chosen, wanted = _smallest(lacking, programs, MOST_COPIED)
            room = self._store.reserve(wanted, limits.store_size) if wanted else 0
            try:
                if room < wanted:
                    chosen, _ = _smallest(lacking, programs, room)
                self._copy_all([lacking.pop(key) for key in sorted(chosen)])
                left = [same[0] for same in lacking.values()]
                _check_uncopied(left)
                with self._store.contents.database.transaction(durable=True):
                    self._digests.remember(self._hashed)
                    names = self._store.save(manifests, self._reader.found, self._packs, limits.claim)
            except BaseException:
                for pack in self._packs:
                    pack.discard()
                raise
            finally:
                with self._store.contents.database.lock:
                    self._store.reserved -= room
        return Saved(names, [_uncopied_warning(left, is_store_full=room < wanted)] if left else [])

    def _copy_all(self, files: list[list[Entry]]) -> None:
        """Each item of `files` lists the entries that refer to one file."""
        self._progress.total_bytes = sum(same[0].size for same in files)
        for first, *others in files:
            self._copy(first)
            for each in others:
                each.size, each.mtime_ns = first.size, first.mtime_ns
                each.identity, each.digest = first.identity, first.digest
        self._packs[0].finish()

    def _copy(self, entry: Entry) -> None:
        """Update the entry to describe the bytes that were read, since the file may be changing."""
        known = entry.digest
        has_settled = bool(known) or not seconds_until_settled(entry.identity)
        copy = self._copy_large if entry.size >= OWN_PACK else self._copy_small
        try:
            with open_file(entry.path) as descriptor:
                is_same = copy(entry, descriptor)
        except OSError as error:
            raise unreadable(entry.path, error) from None
        if not is_same:
            entry.identity = b""
        elif has_settled and not known:
            self._hashed.append(entry)

    def _copy_small(self, entry: Entry, descriptor: int) -> bool:
        """Return whether the file is as the scan found it."""
        data = os.read(descriptor, entry.size)
        status = os.fstat(descriptor)
        is_same = len(data) == entry.size and identity_of(status) == entry.identity
        if not is_same:
            data = b"".join(read_range(descriptor, 0, min(status.st_size, OWN_PACK)))
            entry.size, entry.mtime_ns = len(data), status.st_mtime_ns
        if not is_same or not entry.digest:
            entry.digest = digest_of([data])
            self._reader.find([entry.digest])
        if entry.digest != EMPTY_DIGEST and entry.digest not in self._reader.found:
            self._keep(self._packs[0], entry, self._packs[0].write([data]))
        self._progress.done_bytes += len(data)
        return is_same

    def _copy_large(self, entry: Entry, descriptor: int) -> bool:
        hasher = blake3()

        def hashed() -> Iterator[bytes]:
            for chunk in read_range(descriptor, 0, os.fstat(descriptor).st_size):
                hasher.update(chunk)
                self._progress.done_bytes += len(chunk)
                yield chunk

        self._packs.append(pack := PackWriter(self._store.contents, self._reader))
        location = pack.write(hashed())
        entry.size, entry.digest = location.size, hasher.digest()
        self._reader.find([entry.digest])
        if entry.digest in self._reader.found:
            pack.discard()
        else:
            pack.finish()
            self._keep(pack, entry, location)
        return identity_of(os.fstat(descriptor)) == entry.identity

    def _keep(self, pack: PackWriter, entry: Entry, location: Location) -> None:
        pack.contents[entry.digest] = self._reader.found[entry.digest] = location


def _smallest(
    files: dict[tuple[str, bytes], list[Entry]], programs: Collection[str], room: int
) -> tuple[list[tuple[str, bytes]], int]:
    """Choose the programs and as many of the smallest other files as fit. Also return the latter's size."""
    chosen, size = [], 0
    for key, (first, *_) in sorted(files.items(), key=lambda item: item[1][0].size):
        if first.path in programs:
            chosen.append(key)
        elif size + first.size <= room:
            chosen.append(key)
            size += first.size
    return chosen, size


def _check_uncopied(entries: list[Entry]) -> None:
    """Check that the files are readable, and wait until their identities would show a later change."""
    for each in entries:
        try:
            with open_file(each.path):
                pass
        except OSError as error:
            raise unreadable(each.path, error) from None
    time.sleep(max((seconds_until_settled(each.identity) for each in entries), default=0))


def _uncopied_warning(entries: list[Entry], *, is_store_full: bool) -> str:
    largest = max(entries, key=lambda each: each.size)
    others = f" and {plural(len(entries) - 1, 'other file')}" if len(entries) > 1 else ""
    limit = f"a submit copies at most {format_size(MOST_COPIED)}"
    if is_store_full:
        limit = "the snapshot store is full (`snapshots` under [files])"
    return (
        f"no copy was taken of {largest.path}{others} ({format_size(sum(each.size for each in entries))}), "
        f"since {limit}; the job is held if that changes before it is sent"
    )
