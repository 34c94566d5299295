"""Checks the files of a submit, and takes its snapshot."""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from broker.model import data_sets
from broker.model.errors import InvalidError, encodable
from broker.model.resources import Freight
from broker.model.spec import Input, JobSpec
from broker.model.views import SnapshotProgress
from broker.staging.inputs import paths
from broker.staging.inputs.ignore import IgnoreRules
from broker.staging.results.destinations import check_destinations
from broker.staging.snapshot.copying import Copier, CopyLimits, Saved
from broker.staging.store.manifest import Entry, Kind, below
from broker.staging.store.site_packs import LARGE, source_key
from broker.staging.store.snapshots import Manifest
from broker.staging.urls import Address, check_urls, input_name, is_url, stream_url, without_password
from broker.staging.user_store import UserStore

MANY_FILES = 2000  # An input with this many files is slow to send, whatever its size.
MAX_LARGE_INPUTS = 8
MOST_FAULTS = 10


class CheckedInputs(NamedTuple):
    freight: list[tuple[Freight, ...]]  # This and `manifests` have one item for each description.
    manifests: list[str | None]
    warnings: list[str]


def check_and_snapshot(
    store: UserStore,
    specs: Sequence[JobSpec],
    sites: Collection[str],
    limits: CopyLimits | None,
    progress: SnapshotProgress,
) -> CheckedInputs:
    """Refuse inputs that would stop an upload later. Without an allowance (a dry run) nothing is copied."""
    collector = InputCollector(store, sites, progress)
    for spec in specs:
        check_destinations(spec)
    manifests, large_inputs = zip(*map(collector.of, specs), strict=True)
    saved = Saved([None] * len(specs), [])
    if limits and any(each.trees for each in manifests):
        copier = Copier(store.snapshots, store.digests, progress)
        saved = copier.save(manifests, collector.programs, limits)
    warnings = [*collector.scanner.warnings, *saved.warnings]
    return CheckedInputs(list(large_inputs), saved.manifests, list(map(encodable, warnings)))


class InputCollector:
    """Finds the inputs of job descriptions, and scans each input once however many jobs name it."""

    def __init__(self, store: UserStore, sites: Collection[str], progress: SnapshotProgress) -> None:
        def on_files(count: int) -> None:
            progress.files = count

        self.scanner = store.scanner(on_files)
        self.programs: set[str] = set()
        self._store, self._sites = store, sites
        self._scanned: dict[tuple[str, bytes], list[Entry]] = {}
        self._last_write: int | None = None

    def of(self, spec: JobSpec, indices: Iterator[int] | None = None) -> tuple[Manifest, tuple[Freight, ...]]:
        """Return the manifest of all the jobs, or of those with these indices, and their large inputs."""
        if spec.after and self._last_write is None:
            self._last_write = self._store.writes.last_id()
            self._scanned.clear()  # An earlier scan may have missed writes up to that id.
        trees: dict[bytes, list[Entry]] = {}
        large: dict[str, int] = {}
        faults: list[tuple[int, InvalidError]] = []
        for number, (index, job) in enumerate(paths.variants(spec, indices)):
            try:
                if index is not None:
                    paths.check_cells(spec, index, job)
                found = self._inputs_of(job)
            except InvalidError as error:
                if index is None:
                    raise
                faults.append((index, error))
                if len(faults) > MOST_FAULTS:
                    break
                continue
            trees |= {paths.key_of(job, each): tree for each, tree in found if not each.late}
            # Large inputs are part of a job's shape, so they would give each packed job its own pilots.
            if number < MAX_LARGE_INPUTS and not spec.needs.pack:
                large |= _large_inputs(job, found)
        if faults:
            raise _combined_error(spec, faults)
        largest = sorted(large, key=lambda key: (-large[key], key))[:MAX_LARGE_INPUTS]
        manifest = Manifest(trees, self._last_write if spec.after and trees else None)
        return manifest, tuple(Freight(key, large[key]) for key in largest)

    def _inputs_of(self, job: JobSpec) -> list[tuple[Input, list[Entry]]]:
        data_sets.check_use(job)
        check_urls(job, self._sites)
        if job.exclude:
            IgnoreRules.of(job.exclude)
        found = []
        for each in paths.local_inputs(job):
            try:
                if paths.is_there_already(job, each):
                    _check_exists(job, each)
                else:
                    found.append((each, self._tree(job, each)))
            except paths.MissingInputError:
                if not (each.late or job.after or job.begin):  # Otherwise the input may appear later.
                    raise
        stdin = paths.stdin_of(job)
        if any(each == stdin and tree[0].kind is not Kind.FILE for each, tree in found):
            raise InvalidError(f"standard input is the directory {stdin and stdin.source}; name a file")
        _check_names(job, [(each, tree) for each, tree in found if each != stdin and not each.late])
        _check_links(job, [(each, tree) for each, tree in found if each != stdin])
        return found

    def _tree(self, job: JobSpec, each: Input) -> list[Entry]:
        if (key := (job.directory, paths.key_of(job, each))) not in self._scanned:
            self._scanned[key] = self.scanner.scan(job, each)
        if paths.is_program(job, each):
            self.programs.add(self._scanned[key][0].path)
        return self._scanned[key]


def _check_exists(job: JobSpec, each: Input) -> None:
    if not (sources := paths.sources_of(each, job.directory)):
        raise paths.MissingInputError(
            f"no file in {job.directory} matches the input {each.source!r}; correct it"
        )
    try:
        os.stat(sources[0].path)
    except OSError as error:
        raise paths.unreadable(sources[0].path, error) from None


def _tops(each: Input, tree: list[Entry]) -> Iterator[Entry]:
    """Yield the entries that the input names itself, without those that lie inside them."""
    directory = None
    for entry in tree if each.is_pattern else tree[:1]:
        if directory is None or not entry.name.startswith(directory):
            directory = f"{entry.name}/" if entry.kind is Kind.DIRECTORY else None
            yield entry


def _check_names(job: JobSpec, found: list[tuple[Input, list[Entry]]]) -> None:
    remote = [each for each in job.inputs if is_url(each.source)]
    named = [(input_name(each), without_password(each.source or "")) for each in remote]
    if len(found) + len(named) < 2 and not any(each.is_pattern and each.name for each, _ in found):
        return
    local = [
        (below(paths.top_name(each, job.directory), top.name), top.path)
        for each, tree in found
        for top in _tops(each, tree)
    ]
    taken: dict[str, str] = {}
    for name, origin in (*local, *named):
        if (other := taken.setdefault(name, origin)) != origin:
            raise InvalidError(f"the inputs {other} and {origin} would both be {name}; rename one")


def _check_links(job: JobSpec, found: list[tuple[Input, list[Entry]]]) -> None:
    for link in map(data_sets.link_name, data_sets.data_inputs(job)):
        for each, tree in found:
            top = paths.top_name(each, job.directory)
            if clash := next((e for e in tree if data_sets.is_within(below(top, e.name), link)), None):
                raise InvalidError(
                    f"the input {clash.path} is in the way of the data set {link}; --exclude it"
                )


def _large_inputs(job: JobSpec, found: list[tuple[Input, list[Entry]]]) -> dict[str, int]:
    urls = [*(each.source for each in job.inputs if is_url(each.source)), stream_url(job.stdin)]
    slow, total = {Address.parse(url).server: 0 for url in urls if url and not data_sets.is_data_set(url)}, 0
    for each, tree in found:
        total += (size := sum(entry.size for entry in tree))
        if size >= LARGE or len(tree) >= MANY_FILES:
            slow[source_key(job.directory, each)] = size
    return slow or ({"many": 0} if total >= LARGE else {})


def _combined_error(spec: JobSpec, faults: list[tuple[int, InvalidError]]) -> InvalidError:
    """Report the faults together, so that a table need not be corrected one row at a time."""
    place = "row" if spec.array and spec.array.rows else "index"
    lines = [f"{place} {index}: {error}" for index, error in faults[:MOST_FAULTS]]
    return InvalidError("\n".join(lines + ["and more"] * (len(faults) > MOST_FAULTS)))
