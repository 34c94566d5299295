"""Works out what an attempt is given: its snapshot, what its ancestors wrote, and its late inputs."""

import os
import time
from dataclasses import replace
from typing import NamedTuple

from msgspec.structs import replace as with_fields

from broker.formats.reading import script_as_run
from broker.model.actions import Ancestors, AttemptSpec, Outcome
from broker.model.errors import InvalidError
from broker.model.spec import Input, JobSpec, Workplace
from broker.model.spool import input_root, private_inputs
from broker.staging.inputs import paths
from broker.staging.store.contents import ContentReader
from broker.staging.store.digests import digest_of
from broker.staging.store.layers import Layer, LayerStacker
from broker.staging.store.manifest import Entry, Kind, TreeReader, identity_of
from broker.staging.store.site_packs import source_key
from broker.staging.store.snapshots import WHOLE_SNAPSHOT
from broker.staging.upload.ancestor_outputs import AncestorOutputs
from broker.staging.user_store import UserStore


class ChangedInputError(InvalidError):
    """The job cannot be given what was submitted, so its owner has to decide."""


class _Verified(NamedTuple):
    layer: Layer  # with the files that the store lacks as they are now
    changed: list[str]  # the files that the store lacks, and that differ from the snapshot
    is_gone: bool  # True if the whole input no longer exists


class InputResolver:
    """Resolves the inputs of one upload, and has `reader` find their contents in the snapshot store."""

    def __init__(self, store: UserStore, reader: ContentReader) -> None:
        self._store, self._reader, self._scanner = store, reader, store.scanner()
        self._trees, self._ancestors = TreeReader(store.database), AncestorOutputs(store, self._scanner)
        self._stacker = LayerStacker()
        self._scanned: dict[tuple[str, bytes], list[Entry]] = {}
        self._layers: dict[tuple[object, ...], Layer] = {}
        self._verified: dict[Layer, _Verified] = {}
        self._unaccepted: dict[tuple[Layer, int], list[str]] = {}
        self._manifests: dict[tuple[str | None, int], tuple[str | None, int | None]] = {}

    def layers(self, attempt: AttemptSpec) -> list[Layer]:
        """Return disjoint layers in which every file has its digest."""
        spec, root, private = attempt.spec, input_root(attempt.spec), private_inputs(attempt.spec)
        stack, apart = [], []
        for each in spec.inputs:
            if each.text is not None and each.name in private:
                apart += self._of_input(attempt, each, "private")
            elif not paths.is_there_already(spec, each):
                stack += self._of_input(attempt, each, root)
        resumed_key = paths.resumed_key(attempt.job)
        if attempt.manifest and (resumed := self._trees.get(attempt.manifest, resumed_key)):
            stack.append(Layer(root, ".", resumed, is_resumed=True))
        if attempt.requeues and spec.workplace is Workplace.STAGED:
            left = self._store.writes.at_home(attempt.job, Outcome.CONTINUED)
            stack += [Layer(root, ".", left, is_late=True, is_resumed=True)] if left else []
        if stdin := paths.stdin_of(spec):
            apart += self._stacker.disjoint(self._of_input(attempt, stdin, "."))
        layers = (*self._stacker.disjoint(stack), *apart)
        return [self._checked(layer, attempt.job.number) for layer in layers]

    def _manifest(self, attempt: AttemptSpec) -> tuple[str | None, int | None]:
        """Return the name of the attempt's manifest, and the id of the last write that its scan saw."""
        name, number = key = attempt.manifest, attempt.job.number
        if key not in self._manifests:
            if name and not self._store.snapshots.has(name):
                if not self._store.changes.is_accepted(number, WHOLE_SNAPSHOT):
                    raise ChangedInputError(
                        f"the snapshot of its inputs is gone from {self._store.database.directory}; "
                        f"`broker release {number}` sends the files as they are now"
                    )
                name = None
            self._manifests[key] = name, self._store.snapshots.last_write_of(name) if name else None
        return self._manifests[key]

    def _of_input(self, attempt: AttemptSpec, each: Input, root: str) -> list[Layer]:
        spec, (manifest, last_write) = attempt.spec, self._manifest(attempt)
        if each.text is not None:
            edited = self._trees.get(manifest, paths.text_key(each)) if manifest and each.text_from else None
            if (text := (root, each, id(edited))) not in self._layers:
                self._layers[text] = self._text(each, root, edited)
            return [self._layers[text]]
        layers = [layer := self._files(attempt, each, root, manifest)]
        if attempt.ancestors != Ancestors():
            seen_up_to = None if layer.is_late else last_write
            if (key := (layer, attempt.ancestors, seen_up_to)) not in self._layers:
                written = self._ancestors.entries(spec, each, attempt.ancestors, layer.entries, seen_up_to)
                self._layers[key] = replace(layer, entries=_as_input(each, written), is_late=False)
            layers.append(self._layers[key])
        if not any(layer.entries for layer in layers):
            self._scanner.scan(spec, each)  # The scan raises an error that gives the reason.
            raise paths.MissingInputError(f"the input {each.source} was missing when the job was sent")
        return layers

    def _text(self, each: Input, root: str, edited: list[Entry] | None) -> Layer:
        top, data = paths.top_name(each, ""), each.data
        if edited:
            self._reader.find([edited[0].digest])
            if edited[0].digest not in self._reader.found:
                return Layer(root, top, _as_input(each, edited))
            data = script_as_run(b"".join(self._reader.read(edited[0].digest)), edited[0].path)
        mode, digest = 0o755 if each.executable else 0o644, digest_of([data])
        entry = Entry("", Kind.FILE, mode, len(data), time.time_ns(), digest=digest)
        return Layer(root, top, [entry], texts={digest: data})

    def _files(self, attempt: AttemptSpec, each: Input, root: str, manifest: str | None) -> Layer:
        spec = attempt.spec
        # An ancestor that ran in place has written at home, and nothing has recorded what.
        is_late = each.late or (attempt.ancestors.any_in_place and not paths.is_program(spec, each))
        recorded = self._trees.get(manifest, paths.key_of(spec, each)) if manifest and not is_late else None
        entries = recorded or self._scan(spec, each)
        if (key := (root, each, spec.directory, spec.exclude, id(entries))) not in self._layers:
            self._layers[key] = Layer(
                root,
                paths.top_name(each, spec.directory),
                _as_input(each, entries),
                source_key(spec.directory, each),
                paths.keeps_its_place(each, spec.directory, spec.directory),
                is_late=not recorded,
            )
        return self._layers[key]

    def _scan(self, spec: JobSpec, each: Input) -> list[Entry]:
        if (key := (spec.directory, paths.key_of(spec, each))) not in self._scanned:
            try:
                self._scanned[key] = self._scanner.scan(spec, each)
            except paths.MissingInputError:  # An ancestor may have written it under another name.
                self._scanned[key] = []
        return self._scanned[key]

    def _checked(self, layer: Layer, number: int) -> Layer:
        if layer not in self._verified:
            self._verified[layer] = self._verify(layer)
        verified, is_accepted = self._verified[layer], self._store.changes.is_accepted
        if (layer, number) not in self._unaccepted:
            changed = [] if layer.is_late else verified.changed
            self._unaccepted[layer, number] = [path for path in changed if not is_accepted(number, path)]
        if changed := self._unaccepted[layer, number]:
            others = f" (as have {len(changed) - 1:,} more)" if len(changed) > 1 else ""
            raise ChangedInputError(
                f"the input {changed[0]} has changed{others}, and there is no copy of the version that "
                f"the job was to get; `broker release {number}` sends what is there now"
            )
        if verified.is_gone:
            raise paths.unreadable(verified.changed[0], FileNotFoundError())
        return verified.layer

    def _verify(self, layer: Layer) -> _Verified:
        """Check the files that the store lacks, since they will be read from the user's directory."""
        files = [each for each in layer.entries if each.size and each.digest not in layer.texts]
        self._store.digests.fill([each for each in files if not each.digest])
        self._reader.find({each.digest for each in files if each.digest not in self._reader.found})
        current: dict[int, Entry | None] = {}
        changed = []
        for each in (each for each in files if each.digest not in self._reader.found):
            now = current[id(each)] = self._as_it_is_now(each)
            if not now or (now.identity != each.identity and now.digest != each.digest):
                changed.append(each.path)
        if not current:
            return _Verified(layer, [], is_gone=False)
        entries = [now for each in layer.entries if (now := current.get(id(each), each))]
        return _Verified(replace(layer, entries=entries), changed, is_gone=not entries)

    def _as_it_is_now(self, entry: Entry) -> Entry | None:
        try:
            if entry.digest and identity_of(os.stat(entry.path)) == entry.identity:
                return entry
            now = self._store.digests.read(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise paths.unreadable(entry.path, error) from None
        if now.kind is not Kind.FILE:
            return None
        mtime_ns = entry.mtime_ns if now.digest == entry.digest else now.mtime_ns
        return with_fields(entry, size=now.size, mtime_ns=mtime_ns, identity=now.identity, digest=now.digest)


def _as_input(each: Input, entries: list[Entry]) -> list[Entry]:
    """Make a program executable at the site, even if it is not at the gateway."""
    if not each.executable:
        return entries
    return [
        entry
        if entry.mode & 0o100
        else with_fields(entry, mode=entry.mode | 0o500 | (entry.mode & 0o044) >> 2)
        for entry in entries
    ]
