"""Compares each result with what the job was given, and with the file that is at home now."""

import filecmp
import os
import stat
import time
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from broker.model.actions import Outcome, ResultRequest
from broker.model.ids import JobId
from broker.model.spec import IfExists
from broker.staging.inputs.ignore import is_log_or_checkpoint
from broker.staging.inputs.paths import local_inputs, top_name
from broker.staging.results.unpack import AttemptResults, ReceivedFile
from broker.staging.store.bases import Base, BaseEntry, BaseReader
from broker.staging.store.digests import digest_at, digest_of
from broker.staging.store.manifest import Entry, Kind, identity_of
from broker.staging.user_store import UserStore


class Verdict(Enum):
    CREATE = auto()  # No file has the name.
    SAME = auto()  # A file with the same contents has the name.
    REPLACE = auto()  # The old file is kept under another name.
    OVERWRITE = auto()  # The old file is not kept.
    APPEND = auto()
    RENAME = auto()  # The result gets another name.
    RENAME_ALL = auto()  # Another job has the name, so all the results of this job get other names.


class Decision(NamedTuple):
    verdict: Verdict
    path: str  # the file at home, or its target if the input was read through a link
    old: bytes = b""  # the digest of that file, if it has been read


class Comparison:
    """Compares the results of one attempt."""

    def __init__(
        self, results: AttemptResults, outcome: Outcome, store: UserStore, bases: BaseReader
    ) -> None:
        self._request, self._results, self._outcome = results.request, results, outcome
        self._store, self._bases = store, bases
        self._at_home: dict[str, Entry] = {}

    def is_unchanged_input(self, file: ReceivedFile) -> bool:
        """An unchanged input counts as a result only if an output sends it somewhere else."""
        if not (given := self._given(file)):
            return False
        output = file.destination.output
        if output and (output.target or not given.keeps_place):
            return False
        entry = given.entry
        if entry.kind is not file.kind or entry.size != file.size:
            return False
        if file.kind is Kind.FILE:
            return entry.digest == (file.digest or digest_at(file.temporary or ""))
        return file.kind is Kind.DIRECTORY or os.fsencode(entry.target) == file.digest

    def decide(self, file: ReceivedFile) -> Decision:
        """Apply the table of results in docs/files.md to a file or a link. The first row that fits counts."""
        path, if_exists = file.path, file.destination.if_exists
        if if_exists is IfExists.APPEND and file.kind is Kind.FILE:
            return Decision(Verdict.APPEND, path)
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode) and self._went_through_link(file):
                status = os.stat(path := os.path.realpath(path))
        except FileNotFoundError:
            return Decision(Verdict.RENAME if os.path.lexists(file.path) else Verdict.CREATE, file.path)
        if self.is_same(file, path):
            return Decision(Verdict.SAME, path)
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISLNK(status.st_mode):
            return Decision(Verdict.RENAME, path)
        if file.destination.is_private:
            return Decision(Verdict.OVERWRITE, path)
        return self._decide_clash(file, path, status)

    def is_same(self, file: ReceivedFile, path: str) -> bool:
        with suppress(OSError):
            if file.kind is Kind.LINK:
                return os.fsencode(os.readlink(path)) == file.digest
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode) or status.st_size != file.size:
                return False
            if not file.digest:
                filecmp.clear_cache()
                return filecmp.cmp(file.temporary or "", path, shallow=False)
            return self._digest(path, status) == file.digest
        return False

    def is_earlier_leg(self, path: str) -> bool:
        """Tell whether an earlier checkpoint leg of this job wrote the file."""
        with suppress(OSError):
            return path in self._legs and self._digest(path, os.lstat(path)) in self._legs[path]
        return False

    def _decide_clash(self, file: ReceivedFile, path: str, status: os.stat_result) -> Decision:
        request, if_exists = self._request, file.destination.if_exists
        given = self._given_from_destination(file) if request.sent_at is not None else None
        recent = self._store.writes.recent_at(path)
        writes = [each for each in recent if each.size == status.st_size or each.kind is Kind.LINK]
        is_read = writes or (given and (given.entry.size == status.st_size or given.entry.kind is Kind.LINK))
        old = self._digest(path, status) if is_read else b""
        authors = {each.job for each in writes if old and each.digest == old}
        is_own = any(job == request.job or job in request.ancestors for job in authors)
        is_base = self._is_base(given, old, status, authors, followed=path != file.path)
        # A job's usual logs are always its own to replace, since their names hold its id.
        is_usual_log = not file.name and is_log_or_checkpoint(file.basename)
        is_done = self._outcome is not Outcome.FAILED or is_usual_log
        may_replace = is_done and request.sent_at is not None and if_exists is not IfExists.KEEP_OLD
        if may_replace and (is_base or is_own):
            is_dropped = if_exists is IfExists.OVERWRITE or self.is_earlier_leg(path)
            return Decision(Verdict.OVERWRITE if is_dropped else Verdict.REPLACE, path, old)
        is_rival = authors and not is_own and not is_base and not file.log
        return Decision(Verdict.RENAME_ALL if is_rival else Verdict.RENAME, path, old)

    def _is_base(
        self,
        given: BaseEntry | None,
        old: bytes,
        status: os.stat_result,
        authors: set[JobId],
        *,
        followed: bool,
    ) -> bool:
        """Tell whether the file at home is what the attempt was given, or was there when it was sent."""
        request = self._request
        if given and given.entry.kind is Kind.FILE:
            return old == given.entry.digest
        if given and given.entry.kind is Kind.LINK and not followed:
            return old == os.fsencode(given.entry.target)
        # The jobs of one array never replace each other's files, whenever they are sent.
        is_siblings = any(job.number == request.job.number and job != request.job for job in authors)
        if request.sent_at is None or is_siblings:
            return False
        return status.st_ctime < request.sent_at + self._clock_offset

    @cached_property
    def _clock_offset(self) -> float:
        """Measure how far the file system's clock is ahead of ours, as an NFS server's may be."""
        with suppress(OSError, StopIteration):
            part = next(iter(self._results.parts.values()))
            before = time.time()
            os.utime(part)
            offset = os.stat(part).st_ctime - before
            return offset if abs(offset) > 0.05 else 0
        return 0

    def _went_through_link(self, file: ReceivedFile) -> bool:
        if file.kind is not Kind.FILE or not (given := self._given_from_destination(file)):
            return False
        # If the input was sent as a link, it is followed only for an output that names it.
        return bool(given.entry.target) and (given.entry.kind is Kind.FILE or bool(file.destination.output))

    def _given_from_destination(self, file: ReceivedFile) -> BaseEntry | None:
        """Return the input of this name, if it was read from the path that the result is going to."""
        given, origin = self._given(file), f"{self._request.spec.directory.rstrip('/')}/{file.name}"
        return given if given and given.keeps_place and file.destination.path == origin else None

    def _digest(self, path: str, status: os.stat_result) -> bytes:
        """A link's digest is its target. An unreadable file has an empty one, which matches nothing."""
        if stat.S_ISLNK(status.st_mode):
            return os.fsencode(os.readlink(path))
        with suppress(OSError):
            if path not in self._at_home or self._at_home[path].identity != identity_of(status):
                self._at_home[path] = self._store.digests.read(path)
            return self._at_home[path].digest
        return b""

    @cached_property
    def _legs(self) -> dict[str, set[bytes]]:
        """Map paths to the digests of every earlier leg, since a crash may have lost the last version."""
        legs: dict[str, set[bytes]] = {}
        for each in self._store.writes.of_job(self._request.job):
            if each.outcome is Outcome.CONTINUED and each.digest:
                legs.setdefault(each.actual, set()).add(each.digest)
        return legs

    def _given(self, file: ReceivedFile) -> BaseEntry | None:
        if not file.name or not self._request.spec.inputs:
            return None
        if self._base:
            return self._base.get(file.name)
        return _given_without_base(self._request, file.name, self._store)

    @cached_property
    def _base(self) -> Base | None:
        return self._bases.base_of(self._request.place)


def _given_without_base(request: ResultRequest, name: str, store: UserStore) -> BaseEntry | None:
    """Without a recorded base, fall back on the job's description and the input as it is now."""
    spec = request.spec
    for each in reversed(spec.inputs):
        top = top_name(each, spec.directory)
        if each.text is not None and top == name:
            entry = Entry("", Kind.FILE, 0, len(each.data), 0, digest=digest_of([each.data]))
            return BaseEntry(entry, keeps_place=False)
        if each in local_inputs(spec) and not each.is_pattern and f"{name}/".startswith(f"{top}/"):
            with suppress(OSError):
                path = os.path.join(spec.directory, (each.source or "") + name[len(top) :])
                return BaseEntry(store.digests.read(path), keeps_place=False)
    return None
