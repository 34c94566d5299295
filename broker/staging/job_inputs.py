"""Work out what an attempt is given: its snapshot, what its ancestors wrote, and its late inputs."""

import os
import time
from dataclasses import replace

from msgspec.structs import replace as with_fields

from broker.model.actions import Ancestors, AttemptSpec
from broker.model.errors import InvalidError
from broker.model.spec import Input
from broker.model.spool import input_root, private_inputs
from broker.staging.digests import digest_of
from broker.staging.inputs import (
    MissingInputError,
    is_program,
    is_there_already,
    keeps_its_place,
    key_of,
    resumed_key,
    stdin_of,
    text_key,
    top_name,
    unreadable,
)
from broker.staging.layers import Layer, LayerStacker
from broker.staging.manifest import Entry, Kind, identity_of
from broker.staging.overlay import Overlays
from broker.staging.site_packs import source_key
from broker.staging.snapshot.changes import WHOLE_SNAPSHOT
from broker.staging.snapshot.contents import ContentReader
from broker.staging.user_store import UserStore


class ChangedInputError(InvalidError):
    """The job cannot be given what was submitted, so its owner has to decide."""


class InputResolver:
    """For one upload. `reader` comes to hold the contents that the snapshot store has of the layers."""

    def __init__(self, store: UserStore, reader: ContentReader) -> None:
        self._store, self._reader, self._scanner = store, reader, store.scanner()
        self._overlays, self._stacker = Overlays(store, self._scanner), LayerStacker()
        self._trees: dict[tuple[str | None, str, bytes], list[Entry] | None] = {}
        self._layers: dict[tuple[object, ...], Layer] = {}
        self._verified: dict[Layer, Layer | InvalidError] = {}
        self._manifests: dict[tuple[str | None, int], tuple[str | None, int | None]] = {}

    def layers(self, attempt: AttemptSpec) -> list[Layer]:
        """They are disjoint, and every file in them has its digest."""
        spec, root, private = attempt.spec, input_root(attempt.spec), private_inputs(attempt.spec)
        stack, apart = [], []
        for each in spec.inputs:
            if each.text is not None and each.name in private:
                apart += self._of_input(attempt, each, "private")
            elif not is_there_already(spec, each):
                stack += self._of_input(attempt, each, root)
        if attempt.manifest and (
            resumed := self._store.snapshots.trees.get(attempt.manifest, resumed_key(attempt.job))
        ):
            stack.append(Layer(root, ".", resumed, is_resumed=True))
        if stdin := stdin_of(spec):
            apart += self._stacker.disjoint(self._of_input(attempt, stdin, "."))
        return [self._checked(layer, attempt) for layer in (*self._stacker.disjoint(stack), *apart)]

    def _manifest(self, attempt: AttemptSpec) -> tuple[str | None, int | None]:
        """Its name, and the last write that it has seen."""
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
        key = attempt.job.number, manifest, root, each, spec.exclude
        if key not in self._layers:
            self._layers[key] = (
                self._text(each, root, manifest)
                if each.text is not None
                else self._files(attempt, each, root, manifest)
            )
        layers = [layer := self._layers[key]]
        if each.text is None and attempt.ancestors != Ancestors():
            if (both := (*key, attempt.ancestors)) not in self._layers:
                seen_up_to = None if layer.is_late else last_write
                written = self._overlays.entries(spec, each, attempt.ancestors, layer.entries, seen_up_to)
                self._layers[both] = replace(layer, entries=_as_input(each, written), is_late=False)
            layers.append(self._layers[both])
        if not any(layer.entries for layer in layers):
            self._scanner.scan(spec, each)  # to raise the reason
            raise MissingInputError(f"the input {each.source} was missing when the job was sent")
        return layers

    def _text(self, each: Input, root: str, manifest: str | None) -> Layer:
        top = top_name(each, "")
        if (
            manifest
            and each.text_from
            and (edited := self._store.snapshots.trees.get(manifest, text_key(each)))
        ):
            self._reader.find([edited[0].digest])
            if edited[0].digest not in self._reader.found:
                return Layer(root, top, _as_input(each, edited))
            data = b"".join(self._reader.read(edited[0].digest))
            each = with_fields(each, text=data.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n"))
        digest = digest_of([data := os.fsencode(each.text or "")])
        entry = Entry(
            "", Kind.FILE, 0o755 if each.executable else 0o644, len(data), time.time_ns(), digest=digest
        )
        return Layer(root, top, [entry], texts={digest: data})

    def _files(self, attempt: AttemptSpec, each: Input, root: str, manifest: str | None) -> Layer:
        spec, key = attempt.spec, key_of(attempt.spec, each)
        # An ancestor that ran in place has written at home, and nothing has recorded what.
        is_late = each.late or (attempt.ancestors.any_in_place and not is_program(spec, each))
        entries = self._tree(attempt, each, manifest, key) if manifest and not is_late else None
        return Layer(
            root,
            top_name(each, spec.directory),
            _as_input(each, self._tree(attempt, each, None, key) or [] if entries is None else entries),
            source_key(spec.directory, each),
            keeps_its_place(each, spec.directory, spec.directory),
            is_late=entries is None,
        )

    def _tree(
        self, attempt: AttemptSpec, each: Input, manifest: str | None, key: bytes
    ) -> list[Entry] | None:
        """From the manifest or, without one, from the files as they are now."""
        if (known := (manifest, attempt.spec.directory, key)) not in self._trees:
            try:
                found = (
                    self._store.snapshots.trees.get(manifest, key)
                    if manifest
                    else self._scanner.scan(attempt.spec, each)
                )
            except MissingInputError:
                found = None
            self._trees[known] = found
        return self._trees[known]

    def _checked(self, layer: Layer, attempt: AttemptSpec) -> Layer:
        if layer not in self._verified:
            try:
                self._verified[layer] = self._verify(layer, attempt.job.number)
            except InvalidError as error:
                self._verified[layer] = error
        if isinstance(verified := self._verified[layer], InvalidError):
            raise verified
        return verified

    def _verify(self, layer: Layer, number: int) -> Layer:
        """What the store lacks is read from the user's file, which must be the one that was meant."""
        files = [each for each in layer.entries if each.size and each.digest not in layer.texts]
        self._store.digests.fill([each for each in files if not each.digest])
        self._reader.find({each.digest for each in files})
        current: dict[int, Entry | None] = {}
        changed = []
        for each in (each for each in files if each.digest not in self._reader.found):
            now = current[id(each)] = self._as_it_is_now(each)
            is_same = now and (now.identity == each.identity or now.digest == each.digest)
            if not is_same and not layer.is_late and not self._store.changes.is_accepted(number, each.path):
                changed.append(each.path)
            elif not now and not each.name:
                raise unreadable(each.path, FileNotFoundError())
        if changed:
            others = f" (as have {len(changed) - 1:,} more)" if len(changed) > 1 else ""
            raise ChangedInputError(
                f"the input {changed[0]} has changed{others}, and there is no copy of the version that "
                f"the job was to get; `broker release {number}` sends what is there now"
            )
        entries = [current.get(id(each), each) for each in layer.entries]
        return replace(layer, entries=list(filter(None, entries))) if current else layer

    def _as_it_is_now(self, entry: Entry) -> Entry | None:
        try:
            if entry.digest and identity_of(os.stat(entry.path)) == entry.identity:
                return entry
            now = self._store.digests.read(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise unreadable(entry.path, error) from None
        if now.kind is not Kind.FILE:
            return None
        mtime_ns = entry.mtime_ns if now.digest == entry.digest else now.mtime_ns
        return with_fields(entry, size=now.size, mtime_ns=mtime_ns, identity=now.identity, digest=now.digest)


def _as_input(each: Input, entries: list[Entry]) -> list[Entry]:
    """A program needs no x bit at the gateway."""
    if not each.executable:
        return entries
    return [
        entry
        if entry.mode & 0o100
        else with_fields(entry, mode=entry.mode | 0o500 | (entry.mode & 0o044) >> 2)
        for entry in entries
    ]
