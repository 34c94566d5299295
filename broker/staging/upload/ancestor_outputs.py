"""Finds what a job's ancestors wrote under its inputs. Those files override the earlier snapshot."""

import os
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile

from broker.model.actions import Ancestors
from broker.model.ids import JobId
from broker.model.spec import Input, JobSpec
from broker.staging.inputs.paths import match_name, source_at
from broker.staging.inputs.scan import Scanner
from broker.staging.store.manifest import Entry, Kind, below
from broker.staging.store.write_log import Write
from broker.staging.upload.remote_ancestors import in_mirror, mirror_of, shelf_of
from broker.staging.user_store import UserStore


class AncestorOutputs:
    """Caches its queries for one upload, since the jobs of an array ask much the same."""

    def __init__(self, store: UserStore, scanner: Scanner) -> None:
        self._store, self._scanner = store, scanner
        self._of_whole: dict[tuple[frozenset[int], str], list[Write]] = {}
        self._of_member: dict[JobId, list[Write]] = {}
        self._in_mirror: dict[tuple[Ancestors, str], list[Write]] = {}

    def entries(
        self, spec: JobSpec, each: Input, ancestors: Ancestors, seen: list[Entry], last_write: int | None
    ) -> list[Entry]:
        """`seen` is the input's scan. It shows the writes up to `last_write`, or all if that is None."""
        found: dict[str, Entry] = {}
        for text, real in _roots(spec, each, seen):
            for write, path in _visible(self._written(spec, ancestors, real), real):
                is_seen = last_write is None or write.id <= last_write
                if is_seen and (write.actual == write.path or not self._is_intact(write)):
                    continue  # The scan already shows the file as the user has left it.
                if (name := self._name(spec, each, below(text, path), write.kind)) is not None:
                    found[name] = _entry(name, write)
        return [found[name] for name in sorted(found)]

    def _written(self, spec: JobSpec, ancestors: Ancestors, path: str) -> list[Write]:
        if not (mirror := mirror_of(spec.directory)):
            return self._under(ancestors, path)
        if (key := (ancestors, mirror)) not in self._in_mirror:
            self._in_mirror[key] = list(in_mirror(self._under(ancestors, shelf_of(mirror)), mirror))
        return [each for each in self._in_mirror[key] if f"{each.path}/".startswith(f"{path}/")]

    def _under(self, ancestors: Ancestors, path: str) -> list[Write]:
        if (key := (ancestors.whole, path)) not in self._of_whole:
            self._of_whole[key] = self._store.writes.of_submissions_under(*key)
        writes = list(self._of_whole[key])
        for job in ancestors.members:
            if job not in self._of_member:
                self._of_member[job] = self._store.writes.of_job(job)
            writes += (each for each in self._of_member[job] if f"{each.path}/".startswith(f"{path}/"))
        return sorted({each.id: each for each in writes}.values(), key=lambda each: each.id)

    def _is_intact(self, write: Write) -> bool:
        with suppress(OSError):
            if write.kind is Kind.FILE:
                return write.digest in (b"", self._store.digests.read(write.actual).digest)
        return write.kind is not Kind.FILE and os.path.lexists(write.actual)

    def _name(self, spec: JobSpec, each: Input, text: str, kind: Kind) -> str | None:
        """Turn a path, spelt as in the input, into a name under its top. None means it is not sent."""
        wanted, parts = _parts(each.source or ""), _parts(text)
        top, inside = parts[: len(wanted)], "/".join(parts[len(wanted) :])
        if each.is_pattern and not (len(top) == len(wanted) and all(map(_matches, top, wanted))):
            return None
        source = source_at("/".join(top) or ".", spec.directory)
        if each.is_pattern and self._scanner.ignores(spec, source, "", Kind.DIRECTORY if inside else kind):
            return None
        if inside and self._scanner.ignores(spec, source, inside, kind):
            return None
        return "/".join(filter(None, (match_name(each, source), inside)))


def _parts(text: str) -> list[str]:
    """An absolute path starts with an empty part."""
    return [part for at, part in enumerate(text.split("/")) if part != "." and (part or not at)]


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) and (pattern.startswith(".") or not name.startswith("."))


def _roots(spec: JobSpec, each: Input, seen: list[Entry]) -> Iterator[tuple[str, str]]:
    """Yield the paths under which a write belongs to the input, both as spelt there and resolved."""
    parts = _parts(each.source or "")
    fixed = takewhile(lambda part: not (each.is_pattern and set(part) & set("*?[")), parts)
    text = "/".join(fixed) or ("/" if parts[:1] == [""] else ".")
    yield text, os.path.realpath(os.path.join(spec.directory, text))
    keeps_names = not each.is_pattern or (not each.name and not {"", ".."} & set(parts))
    for entry in seen if keeps_names else ():
        if entry.target and entry.name and entry.kind is not Kind.LINK:  # The scan followed this link.
            yield entry.name if each.is_pattern else below(text, entry.name), entry.path


def _visible(writes: list[Write], root: str) -> Iterator[tuple[Write, str]]:
    """Yield the last version of each file, with its path under the root.

    If unrelated ancestors wrote the same name, the first keeps it. The others appear under the names that
    they were delivered as.
    """
    superseded, taken = {each.follows for each in writes}, set[str]()
    for each in sorted(writes, key=lambda each: (each.actual != each.path, each.id)):
        if each.id not in superseded:
            path = each.actual if each.path in taken else each.path
            if path not in taken and f"{path}/".startswith(f"{root.rstrip('/')}/"):
                taken.add(path)
                yield each, path[len(root) :].lstrip("/")


def _entry(name: str, write: Write) -> Entry:
    """The entry has no identity, so its contents are checked against its digest before it is sent."""
    if write.kind is Kind.LINK:
        target = os.fsdecode(write.digest)
        return Entry(name, Kind.LINK, 0o777, 0, write.mtime_ns, write.actual, target=target)
    path = write.actual if os.path.lexists(write.actual) else write.path  # The user may have renamed it back.
    entry = Entry(name, write.kind, write.mode, write.size, write.mtime_ns, path, digest=write.digest)
    if write.kind is Kind.FILE and not write.digest:
        with suppress(OSError):
            return Entry.of(name, path, os.stat(path))
    return entry
