"""Takes a retry's snapshot: a fresh one or the old one, with or without what the failed attempts wrote."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from broker.formats.reading import script_as_run
from broker.model.actions import Outcome
from broker.model.errors import InvalidError, WrongStateError, encodable
from broker.model.ids import JobId
from broker.model.spec import Input, JobSpec, Workplace
from broker.model.views import SnapshotProgress
from broker.staging.inputs.paths import key_of, local_inputs, resumed_key, text_key, top_name, variants
from broker.staging.results.destinations import check_destinations
from broker.staging.snapshot.copying import Copier, CopyLimits
from broker.staging.snapshot.submit import InputCollector
from broker.staging.store.manifest import Entry, Kind, TreeReader, below
from broker.staging.store.snapshots import Manifest
from broker.staging.store.write_log import Write
from broker.staging.user_store import UserStore

MOST_LISTED = 20
_HEADER_LINE = re.compile(rb"^\s*#(?:!|SBATCH|PBS|BSUB|\$).*", re.MULTILINE)


class RetryRequest(NamedTuple):
    """A retry of some jobs of one submission."""

    spec: JobSpec
    jobs: list[tuple[JobId, str | None]]  # each with its last manifest
    same: bool
    resume: bool


class RetrySnapshot(NamedTuple):
    manifests: list[tuple[str | None, list[JobId]]]
    notes: list[str]


def snapshot_for_retry(
    store: UserStore, request: RetryRequest, sites: Collection[str], limits: CopyLimits
) -> RetrySnapshot:
    if request.spec.workplace is Workplace.STAGED:
        check_destinations(request.spec)
    groups: dict[str | None, list[JobId]] = {}
    for job, manifest in request.jobs:
        groups.setdefault(manifest, []).append(job)
    retry = _Retry(store, request, sites, limits)
    retaken = [(retry.snapshot(old, jobs), jobs) for old, jobs in groups.items()]
    if not request.resume:
        store.writes.withdraw_failed(job for job, _ in request.jobs if store.database.exists)
    store.changes.forget([request.jobs[0][0].number])
    differences = [f"{name} {how}" for name, how in sorted(retry.differences.items())]
    if len(differences) > MOST_LISTED:
        differences[MOST_LISTED:] = [f"and {len(differences) - MOST_LISTED:,} more inputs differ"]
    return RetrySnapshot(retaken, list(map(encodable, differences + retry.warnings)))


class _Retry:
    def __init__(
        self, store: UserStore, request: RetryRequest, sites: Collection[str], limits: CopyLimits
    ) -> None:
        self.differences: dict[str, str] = {}
        self.warnings: list[str] = []
        self._store, self._request, self._allowance = store, request, limits
        self._trees = TreeReader(store.database)
        self._collector = InputCollector(store, sites, SnapshotProgress())

    def snapshot(self, old: str | None, jobs: list[JobId]) -> str | None:
        spec, snapshots = self._request.spec, self._store.snapshots
        if old:
            snapshots.claim(old, self._allowance.claim)
        manifest = self._same(old, jobs) if self._request.same else self._fresh(jobs)
        earlier = list(manifest.trees.values()) if self._request.same else []
        for job in jobs if self._request.resume and spec.workplace is Workplace.STAGED else ():
            if resumed := self._store.writes.at_home(job, Outcome.FAILED):
                manifest.trees[resumed_key(job)] = resumed
        if not manifest.trees:
            return None
        copier = Copier(snapshots, self._store.digests, SnapshotProgress())
        saved = copier.save([manifest], self._collector.programs, self._allowance, earlier)
        self.warnings += saved.warnings
        if old and snapshots.has(old) and not self._request.same:
            self._compare(old, manifest, jobs)
        return saved.manifests[0]

    def _inputs(self, jobs: list[JobId]) -> dict[bytes, str]:
        """Map the key of each input of these jobs to its name."""
        return {
            key_of(job, each): top_name(each, job.directory)
            for _, job in variants(self._request.spec, _members(jobs))
            for each in local_inputs(job)
        }

    def _same(self, old: str | None, jobs: list[JobId]) -> Manifest:
        snapshots = self._store.snapshots
        if not old:
            return Manifest({})
        if not snapshots.has(old):
            raise WrongStateError(
                f"the snapshot of job {jobs[0]} has been freed, by `keep_failed` or `broker clean`; "
                "retry it without --same"
            )
        keys = [*self._inputs(jobs), *map(text_key, self._request.spec.inputs)]
        trees = {key: tree for key in keys if (tree := self._trees.get(old, key))}
        return Manifest(trees, snapshots.last_write_of(old))

    def _fresh(self, jobs: list[JobId]) -> Manifest:
        manifest, _ = self._collector.of(self._request.spec, _members(jobs))
        failed = (each for job in jobs for each in self._store.writes.failed_writes(job))
        written = {each.actual: each for each in failed if not each.was_there}
        for key, tree in manifest.trees.items() if written else ():
            manifest.trees[key] = self._without(tree, written)
        for each in self._request.spec.inputs:
            if edited := self._edited_script(each):
                manifest.trees[text_key(each)] = [edited]
                self.differences[each.name or ""] = "has changed"
        return manifest

    def _without(self, tree: list[Entry], written: dict[str, Write]) -> list[Entry]:
        """Drop what failed attempts wrote, unless the user has edited it since or named it as an input."""
        kept, needed = [], {""}
        for each in reversed(tree):
            if each.name in needed or each.path not in written or not self._is_as_written(written[each.path]):
                kept.append(each)
                needed.add(os.path.dirname(each.name))
        return kept[::-1]

    def _is_as_written(self, write: Write) -> bool:
        with suppress(OSError):
            if write.kind is Kind.LINK:
                return os.fsencode(os.readlink(write.actual)) == write.digest
            is_directory = write.kind is Kind.DIRECTORY
            return is_directory or self._store.digests.read(write.actual).digest == write.digest
        return False

    def _edited_script(self, each: Input) -> Entry | None:
        """Detect an edit of a batch script, which the job's description holds only as text."""
        path = os.path.join(self._request.spec.directory, each.text_from or "")
        if not each.text_from or not os.path.isfile(path):
            return None
        try:
            with open(path, "rb") as file:
                data = script_as_run(file.read(), path)
        except OSError as error:
            raise InvalidError(
                f"{path} cannot be read again ({error.strerror}); mend it, or use --same"
            ) from None
        if data == each.data:
            return None
        if _HEADER_LINE.findall(data) != _HEADER_LINE.findall(each.data):
            raise InvalidError(
                f"the directives in {path} have changed, and a retry keeps the job's description; "
                "submit it anew, or use --same for the old script"
            )
        entry = Entry.of("", os.path.realpath(path), os.stat(path))
        self._collector.programs.add(entry.path)
        return entry

    def _compare(self, old: str, manifest: Manifest, jobs: list[JobId]) -> None:
        for key, top in self._inputs(jobs).items():
            before, now = (
                {each.name: each for each in tree or () if each.kind is not Kind.DIRECTORY}
                for tree in (self._trees.get(old, key), manifest.trees.get(key))
            )
            self.differences |= {below(top, name): "is gone" for name in before.keys() - now.keys()}
            for name, each in now.items():
                if name not in before:
                    self.differences[below(top, name)] = "is new"
                elif _differ(before[name], each):
                    self.differences[below(top, name)] = "has changed"


def _members(jobs: list[JobId]) -> Iterator[int]:
    return (job.member or 0 for job in jobs)


def _differ(one: Entry, other: Entry) -> bool:
    if one.digest and other.digest:
        return (one.digest, one.mode) != (other.digest, other.mode)
    return (one.identity, one.target) != (other.identity, other.target)
