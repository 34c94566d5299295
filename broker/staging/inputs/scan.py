"""Lists the files of an input."""

import os
import stat
from collections.abc import Callable, Collection, Iterator
from operator import attrgetter
from typing import NamedTuple

from broker.model.errors import InvalidError
from broker.model.spec import Input, JobSpec
from broker.model.validation import leaves_directory
from broker.staging.inputs.ignore import (
    IGNORE_FILE,
    IgnoreRules,
    is_log_or_checkpoint,
    is_never_sent,
    is_partial_copy,
    is_spool,
)
from broker.staging.inputs.paths import MissingInputError, Source, match_name, sources_of, unreadable
from broker.staging.store.manifest import Entry, Kind, below
from broker.staging.store.write_log import WriteLog, stamp_of

MAX_FILES = 1_000_000


class Scanner:
    """Scans the inputs of one submit or one upload, and caches the ignore rules that it reads.

    A link that stays inside its input is listed as a link. Any other is followed, since its target is not at
    the site. `state` holds the real paths of broker's own state.
    """

    def __init__(
        self,
        writes: WriteLog,
        state: Collection[str],
        on_files: Callable[[int], None] = lambda _: None,
        *,
        keeps_links: bool = True,
    ) -> None:
        self.warnings: dict[str, None] = {}
        self._writes, self._state, self._on_files, self._keeps_links = writes, state, on_files, keeps_links
        self._rules: dict[tuple[str, tuple[str, ...], str], IgnoreRules] = {}
        self._inner_rules: dict[tuple[Source, tuple[str, ...], str], IgnoreRules | None] = {}
        self._real_directories: dict[str, str] = {}
        self._count = 0

    def scan(self, spec: JobSpec, each: Input) -> list[Entry]:
        """List the input's entries, each directory before what is in it."""
        return [entry for _, entries in self._sources(spec, each) for entry in entries]

    def with_paths(self, spec: JobSpec, each: Input) -> Iterator[tuple[str, Entry]]:
        """Yield the entries of `scan`, each with its path as the input spells it."""
        for source, entries in self._sources(spec, each):
            yield from ((f"{source.path}/{entry.name[len(entries[0].name) :]}", entry) for entry in entries)

    def _sources(self, spec: JobSpec, each: Input) -> list[tuple[Source, list[Entry]]]:
        found = []
        for source in sources_of(each, spec.directory):
            if each.is_pattern:
                kind = Kind.DIRECTORY if os.path.isdir(source.path) else Kind.FILE
                if self.ignores(spec, source, "", kind) or self._real_path(source.path) in self._state:
                    continue
            top = self._top(source, match_name(each, source))
            found.append((source, self._tree(spec, source, top) if top.kind is Kind.DIRECTORY else [top]))
        if not found:
            raise MissingInputError(
                f"no file in {spec.directory} matches the input {each.source!r}, or all that do are "
                "excluded; correct the pattern"
            )
        return found

    def ignores(self, spec: JobSpec, source: Source, name: str, kind: Kind) -> bool:
        """Tell whether the rules leave out `name` under a source, or with no name, the source itself."""
        is_directory, (parent, last) = kind is Kind.DIRECTORY, os.path.split(name)
        if not name:
            is_ignored = self._rules_above(spec, source).excludes(source.name, is_directory=is_directory)
            return is_ignored or any(map(is_never_sent, source.name.split("/")))
        if (key := (source, spec.exclude, parent)) not in self._inner_rules:
            self._inner_rules[key] = self._rules_inside(spec, source, parent)
        if (rules := self._inner_rules[key]) is None or is_never_sent(last):
            return True
        return rules.excludes(below(source.name, name), is_directory=is_directory)

    def _rules_inside(self, spec: JobSpec, source: Source, directory: str) -> IgnoreRules | None:
        """Return the rules for a directory under a source, or None if they leave that directory out."""
        if not directory:
            return _rules_at(self._rules_above(spec, source), source).with_file_in(*source)
        if self.ignores(spec, source, directory, Kind.DIRECTORY):
            return None
        outer = self._inner_rules[source, spec.exclude, os.path.dirname(directory)]
        return outer and outer.with_file_in(f"{source.path}/{directory}", below(source.name, directory))

    def _top(self, source: Source, name: str) -> Entry:
        try:
            status, target = os.lstat(source.path), ""
            if stat.S_ISLNK(status.st_mode):
                status, target = os.stat(source.path), os.readlink(source.path)
        except OSError as error:
            raise unreadable(source.path, error) from None
        _check_kind(source.path, status)
        self.count(1)
        path = os.path.realpath(source.path) if target else self._real_path(source.path)
        return Entry.of(name, path, status, target)

    def _real_path(self, path: str) -> str:
        """Resolve the links in the path's directory, but not in its last part."""
        directory, base = os.path.split(path)
        if base in ("", ".", ".."):
            return os.path.realpath(path)
        if directory not in self._real_directories:
            self._real_directories[directory] = os.path.realpath(directory)
        return os.path.join(self._real_directories[directory], base)

    def _tree(self, spec: JobSpec, source: Source, top: Entry) -> list[Entry]:
        walk = _Walk(self, self._state, top, keeps_links=self._keeps_links)
        entries = walk.run(source.name, _rules_at(self._rules_above(spec, source), source))
        return self._without_own_files(entries, warns=source.name != ".")

    def _without_own_files(self, entries: list[Entry], *, warns: bool) -> list[Entry]:
        """Leave out the renamed copies, and the trees that `--out-dir` has made further down."""
        top = entries[0].path
        own = {path: each for path, each in self._writes.own_files(top).items() if each.lies_below(top)}
        if not own:
            return entries
        kept, needed, out_dirs = [], {""}, set[str]()
        for each in reversed(entries):
            record = own.get(each.path)
            is_own = record and record.stamp == stamp_of(each.kind, each.size, each.mtime_ns)
            if not is_own or each.name in needed or each is entries[0]:
                kept.append(each)
                needed.add(os.path.dirname(each.name))
            elif out_dir := own[each.path].out_dir:
                out_dirs.add(out_dir)
        if out_dirs and warns and len(kept) == 1:  # The user can only have meant those files.
            return entries
        if out_dirs and warns:
            self.warnings[f"{min(out_dirs)} is not sent, since --out-dir made it; to send it, name it"] = None
        return kept[::-1]

    def _rules_above(self, spec: JobSpec, source: Source) -> IgnoreRules:
        """Return the rules for the directory that contains the source."""
        is_inside = os.path.normpath(source.path) == os.path.normpath(f"{spec.directory}/{source.name}")
        if source.name == "." and is_inside:
            return IgnoreRules.of(spec.exclude)
        return self._rules_in(spec, os.path.dirname(source.name) if is_inside else "")

    def _rules_in(self, spec: JobSpec, name: str) -> IgnoreRules:
        if (key := (spec.directory, spec.exclude, name)) not in self._rules:
            outer = self._rules_in(spec, os.path.dirname(name)) if name else IgnoreRules.of(spec.exclude)
            self._rules[key] = outer.with_file_in(os.path.join(spec.directory, name), name or ".")
        return self._rules[key]

    def count(self, files: int) -> None:
        self._count += files
        if self._count > MAX_FILES:
            raise InvalidError(
                f"the inputs hold more than {MAX_FILES:,} files; --exclude some, or archive them"
            )
        self._on_files(self._count)


def _rules_at(rules: IgnoreRules, source: Source) -> IgnoreRules:
    return rules if source.name == "." else rules.sparing(source.name)


def _check_kind(path: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise InvalidError(f"the input {path} is neither a file nor a directory; leave it out with --exclude")


class _Directory(NamedTuple):
    entry: Entry
    shown: str  # the name that the rules know it by
    rules: IgnoreRules
    roots: tuple[Entry, ...]  # the top, and the links that were followed on the way here


class _Walk:
    """Walks one input that is a directory."""

    def __init__(self, scanner: Scanner, state: Collection[str], top: Entry, *, keeps_links: bool) -> None:
        self._scanner, self._state, self._top, self._keeps_links = scanner, state, top, keeps_links
        self._entries: dict[str, Entry] = {}
        self._pending: list[_Directory] = []
        self._links: list[tuple[_Directory, Entry]] = []

    def run(self, shown: str, rules: IgnoreRules) -> list[Entry]:
        self._pending.append(_Directory(self._top, shown, rules, (self._top,)))
        while self._pending or self._links:
            if self._pending:
                self._list(self._pending.pop())
            else:  # Links come last, when it is known whether their targets are among the entries.
                self._take_link(*self._links.pop())
        return list(self._entries.values())

    def _list(self, directory: _Directory) -> None:
        path = directory.entry.path
        try:
            with os.scandir(path) as listing:
                children = sorted(listing, key=attrgetter("name"))
        except OSError as error:
            raise unreadable(path, error) from None
        names = [child.name for child in children]
        if directory.entry is not self._top and is_spool(names):
            return
        if IGNORE_FILE in names:
            directory = directory._replace(rules=directory.rules.with_file_in(path, directory.shown))
        self._scanner.count(len(children))
        self._entries[directory.entry.name] = directory.entry
        for child, status in self._wanted(directory, children):
            name = below(directory.entry.name, child.name)
            if stat.S_ISLNK(status.st_mode):
                self._links.append((directory, Entry.of(name, child.path, status, os.readlink(child.path))))
            else:
                _check_kind(child.path, status)
                self._take(directory, Entry.of(name, child.path, status), directory.roots)

    def _wanted(
        self, directory: _Directory, children: list[os.DirEntry[str]]
    ) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
        rules = directory.rules
        for child in children:
            name = child.name
            if (
                is_never_sent(name)
                or is_log_or_checkpoint(name)
                or is_partial_copy(name)
                or child.path in self._state
            ):
                continue
            try:
                if not any(rules) or not rules.excludes(
                    below(directory.shown, child.name), is_directory=child.is_dir()
                ):
                    yield child, child.stat(follow_symlinks=False)
            except FileNotFoundError:  # An editor's temporary file, for example, may be gone already.
                continue
            except OSError as error:
                raise unreadable(child.path, error) from None

    def _take(self, parent: _Directory, entry: Entry, roots: tuple[Entry, ...]) -> None:
        if entry.kind is Kind.DIRECTORY:
            shown = below(parent.shown, os.path.basename(entry.name))
            self._pending.append(_Directory(entry, shown, parent.rules, roots))
        else:
            self._entries[entry.name] = entry

    def _take_link(self, parent: _Directory, link: Entry) -> None:
        real = os.path.realpath(link.path)
        try:
            status = os.stat(link.path)
        except OSError as error:
            if not self._keeps_links:
                raise unreadable(link.path, error) from None
            self._entries[link.name] = link  # The link is broken, as an editor's lock is.
            return
        if self._keeps_links and self._stays_inside(parent.roots[-1], link, real):
            self._entries[link.name] = link
        elif real not in self._state:
            _check_kind(link.path, status)
            above = (*parent.roots, parent.entry)
            if any(f"{each.path}/".startswith(f"{real.rstrip('/')}/") for each in above):
                raise InvalidError(
                    f"the input {link.path} is a link to a directory that contains it; "
                    "leave it out with --exclude"
                )
            entry = Entry.of(link.name, real, status, link.target)
            self._take(parent, entry, (*parent.roots, entry))

    def _stays_inside(self, root: Entry, link: Entry, real: str) -> bool:
        inside = os.path.relpath(real, root.path)
        directory = os.path.relpath(os.path.dirname(link.path), root.path)
        way = os.path.normpath(os.path.join(directory, link.target))
        if leaves_directory(inside) or leaves_directory(way):
            return False
        return inside == "." or below(root.name, inside) in self._entries
