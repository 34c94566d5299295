"""Plans an upload's layers: reuses what the site's cache has, and puts the rest into new packs.

Each plan becomes a script that the job's start runs, with the functions of `remote/scripts/inputs.sh`.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from shlex import quote
from typing import NamedTuple

from msgspec.structs import replace

from broker.model.actions import SiteInput
from broker.model.units import KIB, MIB
from broker.staging import tar
from broker.staging.store.layers import FEW_ENTRIES, Layer
from broker.staging.store.manifest import Entry, Kind
from broker.staging.store.site_packs import (
    LARGE,
    SMALL_INPUTS,
    Member,
    Pack,
    PackName,
    SitePackIndex,
    member_key,
)

LARGEST_PACK = 32 * MIB  # Packs of small files are limited, so they travel in parallel and expire in steps.
# Each range and each new time costs the site a process or two at every start. Below these sizes, and beyond
# these counts, sending the bytes again is quicker.
WORTH_A_RANGE, FREE_RANGES = 256 * KIB, 128
WORTH_A_TOUCH, FREE_TOUCHES = 16 * KIB, 32
WORTH_A_HEADER = 64 * KIB  # Contents of this size are reused under another name.
WORTH_COMPARING = 128 * KIB  # A file of this size is compared at the site, and a smaller one at home.

_Item = tuple[str, Entry]  # an entry with its name under the layer's directory
NAMES_PER_TOUCH = 400
# A listing counts only once the file system's clock has moved on, which takes Lustre up to a second.
# Only large inputs are worth that wait: without a listing, the inputs come home and are compared there.
WORTH_WAITING = 16 * MIB
SHORT_WAIT, LONG_WAIT = 3, 250  # in sleeps of 10 ms


class Range(NamedTuple):
    pack: Pack
    start: int
    size: int


class _Piece(NamedTuple):
    item: _Item
    member: Member
    header: Range | None = None  # replaces the member's own header


@dataclass
class UnpackPlan:
    """How the site unpacks one layer."""

    directory: str  # under the attempt's directory
    ranges: list[Range] = field(default_factory=list)
    times: dict[int, list[str]] = field(default_factory=dict)  # the names whose members have another time
    originals: dict[str, Range] = field(default_factory=dict)  # the contents of its larger files
    direct: list[_Item] = field(default_factory=list)  # files sent straight into the one job's directory


def has_own_directory(layer: Layer) -> bool:
    """Such a layer's members are named from its top, so the cache finds them if the input is renamed."""
    return layer.entries[0].name == "" and layer.entries[0].kind is Kind.DIRECTORY


class DeltaPlanner:
    """`listed` are the user's packs at the site, and `room` is the most that its cache may hold."""

    def __init__(
        self, index: SitePackIndex, listed: Iterable[PackName], room: int, site_time_ns: int
    ) -> None:
        self.new: list[Pack] = []
        self.reused: dict[Pack, None] = {}
        self.added: list[tuple[bytes, Member]] = []
        self._index, self._room, self._site_time_ns = index, room, site_time_ns
        self._listed = {each.name: Pack(each.source_key, each.name, each.size) for each in listed}
        self._by_contents: dict[bytes, Member] = {}
        self._by_name: dict[tuple[bytes, str, int], list[Member]] = {}  # by key, name and mode
        self._asked: set[bytes] = set()
        self._open: dict[str, Pack] = {}
        self._headers = Pack("headers")
        self._planned = 0

    def plan_layer(self, layer: Layer, users: int) -> UnpackPlan:
        own = has_own_directory(layer)
        plan = UnpackPlan(f"{layer.root}/{layer.top}".removesuffix("/.") if own else layer.root)
        named = ((each.name or ".", each) for each in layer.entries) if own else layer.by_name.items()
        items = without_future(list(named), self._site_time_ns)
        keys = {name: member_key(name, entry) for name, entry in items}
        self._look_up(set(keys.values()))
        matches = [(item, found) for item in items if (found := self._match(item, keys[item[0]]))]
        reused = _worth_reusing(matches)
        for (name, entry), member in reused:
            del keys[name]
            if _needs_touch(entry, member):
                plan.times.setdefault(entry.mtime_ns, []).append(name)
        pieces = [_Piece(item, member) for item, member in reused]
        source = layer.source_key if layer.size >= LARGE or len(items) >= FEW_ENTRIES else ""
        for item in _directories_last([item for item in items if item[0] in keys]):
            key, size = keys[item[0]], item[1].size
            if size >= WORTH_A_HEADER and key in self._by_contents:
                pieces.append(_Piece(item, self._by_contents[key], self._add_header(item)))
            elif users == 1 and not layer.is_resumed and self._planned + size >= self._room:
                plan.direct.append(item)
            else:
                pieces.append(_Piece(item, self._add(item, key, source or SMALL_INPUTS)))
        self._fill(plan, pieces)
        return plan

    def finish(self, owner_tag: str) -> list[Pack]:
        """Name the new packs, and return those that the cache is to keep."""
        room, kept = self._room - sum(each.size for each in self.reused), []
        for pack in self.new:
            pack.assign_name(owner_tag)
            if pack is not self._headers and pack.size <= room:
                kept.append(pack)
                room -= pack.size
        return kept

    def _look_up(self, keys: set[bytes]) -> None:
        if self._listed:
            for key, member in self._index.members(keys - self._asked, self._listed):
                self._learn(key, member)
            self._asked |= keys

    def _learn(self, key: bytes, member: Member) -> None:
        self._by_contents[key] = member
        self._by_name.setdefault((key, member.name, member.mode), []).append(member)

    def _match(self, item: _Item, key: bytes) -> Member | None:
        """Find the newest member with this name, mode and contents, and if possible the same time too."""
        name, entry = item
        members = self._by_name.get((key, name, entry.mode))
        if not members or len(members) == 1:
            return members[0] if members else None
        return next((each for each in reversed(members) if each.mtime_ns == entry.mtime_ns), members[-1])

    def _fill(self, plan: UnpackPlan, pieces: list[_Piece]) -> None:
        ranges = plan.ranges
        pieces.sort(key=lambda each: each.item[1].kind is Kind.DIRECTORY)
        for (name, entry), member, header in pieces:
            pack, skipped = member.pack, member.header if header else 0
            start, size = member.start + skipped, member.size - skipped
            ranges += [header] if header else []
            if ranges and ranges[-1].pack is pack and ranges[-1].start + ranges[-1].size == start:
                ranges[-1] = Range(pack, ranges[-1].start, ranges[-1].size + size)
            else:
                ranges.append(Range(pack, start, size))
            if entry.size >= WORTH_COMPARING:
                plan.originals[name] = Range(pack, member.start + member.header, entry.size)
        for pack in {each.pack for each in ranges if each.pack.name} - self.reused.keys():
            self.reused[pack] = None
            self._planned += pack.size

    def _add_header(self, item: _Item) -> Range:
        if not self._headers.parts:
            self.new.append(self._headers)
        header = Range(self._headers, self._headers.size, header_size(*item))
        self._headers.parts.append((*item, False))
        self._headers.size += header.size
        return header

    def _add(self, item: _Item, key: bytes, source: str) -> Member:
        name, entry = item
        pack = None if entry.size >= LARGE else self._open.get(source)
        if not pack or pack.size >= LARGEST_PACK:
            self.new.append(pack := Pack(source))
            if entry.size < LARGE:
                self._open[source] = pack
        header = header_size(name, entry)
        size = header + entry.size + -entry.size % tar.BLOCK
        member = Member(pack, pack.size, header, size, name, entry.mode, entry.mtime_ns)
        pack.parts.append((name, entry, True))
        pack.size += member.size
        self._planned += member.size
        self._learn(key, member)
        self.added.append((key, member))
        return member


def header_of(name: str, entry: Entry, now_ns: int) -> bytes:
    """Add the permissions that the job and the clean-up need to read a file or change a directory."""
    mtime_ns = entry.mtime_ns or now_ns - now_ns % 10**9
    if entry.kind is Kind.FILE:
        return tar.header(name, tar.FILE, entry.mode | 0o400, entry.size, mtime_ns)
    if entry.kind is Kind.DIRECTORY:
        return tar.header(name, tar.DIRECTORY, entry.mode | 0o700, 0, mtime_ns)
    return tar.header(name, tar.LINK, 0o777, 0, mtime_ns, entry.target)


def header_size(name: str, entry: Entry) -> int:
    if entry.kind is Kind.LINK or len(name) > 100 or not name.isascii() or entry.size >= 8**11:
        return len(header_of(name, entry, 0))
    return tar.BLOCK * (3 if entry.mtime_ns % 10**9 else 1)


def without_future(items: list[_Item], now_ns: int) -> list[_Item]:
    """Move times in the site's future to its present. The files keep their order, as `make` needs."""
    future = sorted({entry.mtime_ns for _, entry in items if entry.mtime_ns > now_ns}, reverse=True)
    times = {time: now_ns - 1000 * rank for rank, time in enumerate(future)}
    if not times:
        return items
    return [
        (name, replace(each, mtime_ns=times[each.mtime_ns]) if each.mtime_ns > now_ns else each)
        for name, each in items
    ]


def _directories_last(items: list[_Item]) -> list[_Item]:
    """Put the deepest directories first, so that nothing changes a directory's time after it is set."""
    directories = [item for item in items if item[1].kind is Kind.DIRECTORY]
    directories.sort(key=lambda item: "" if item[0] == "." else item[0], reverse=True)
    return [item for item in items if item[1].kind is not Kind.DIRECTORY] + directories


def _needs_touch(entry: Entry, member: Member) -> bool:
    return entry.mtime_ns != member.mtime_ns and entry.kind is not Kind.LINK and entry.mtime_ns > 0


def _worth_reusing(matches: list[tuple[_Item, Member]]) -> list[tuple[_Item, Member]]:
    """Sort the matches by pack, and drop those that would cost more to reuse than to send."""
    touched: defaultdict[int, int] = defaultdict(int)
    for (_, entry), member in matches:
        if _needs_touch(entry, member):
            touched[entry.mtime_ns] += member.size
    smallest_first = sorted(touched, key=touched.__getitem__)
    costly = {mtime for mtime in smallest_first[:-FREE_TOUCHES] if touched[mtime] < WORTH_A_TOUCH}
    if costly:
        matches = [
            (item, each)
            for item, each in matches
            if not (_needs_touch(item[1], each) and item[1].mtime_ns in costly)
        ]
    runs: list[list[tuple[_Item, Member]]] = []
    last = None
    for match in sorted(matches, key=lambda match: (id(match[1].pack), match[1].start)):
        member = match[1]
        if not last or last.pack is not member.pack or last.start + last.size != member.start:
            runs.append([])
        runs[-1].append(match)
        last = member
    short = {id(run) for run in sorted(runs, key=_size)[:-FREE_RANGES] if _size(run) < WORTH_A_RANGE}
    return [match for run in runs if id(run) not in short for match in run]


def _size(run: Sequence[tuple[_Item, Member]]) -> int:
    return run[-1][1].start + run[-1][1].size - run[0][1].start


def layer_scripts(number: int, plan: UnpackPlan) -> dict[str, str]:
    """Return the scripts that unpack one layer, by their names in the upload."""
    prefix = "" if plan.directory == "." else f"{plan.directory}/"
    originals = "".join(
        f"{each.pack.name} {each.start // tar.BLOCK} {each.size} {prefix}{name}\n"
        for name, each in plan.originals.items()
        if "\n" not in prefix + name
    )
    script = "\n".join(_script_lines(plan)) + "\n"
    return {f"layers/{number}.sh": script, f"layers/{number}.originals": originals}


def _script_lines(plan: UnpackPlan) -> Iterator[str]:
    if not plan.ranges:
        yield "true"
        return
    yield "broker_ranges() {"
    for pack, start, size in plan.ranges:
        if size == pack.size:
            yield f'cat "$broker_packs/{pack.name}" || return'
        else:
            yield f"broker_range {pack.name} {start // tar.BLOCK} {size} || return"
    yield "}"
    packs = {each.pack.name: each.pack.size for each in plan.ranges}
    yield f"broker_extract {quote(plan.directory)} {sum(packs.values())} {' '.join(packs)} || return"
    for mtime_ns, names in plan.times.items():
        moment, fraction = time.gmtime(mtime_ns // 10**9), mtime_ns % 10**9
        times = time.strftime(f"%Y-%m-%dT%H:%M:%S.{fraction:09d}Z %Y%m%d%H%M.%S", moment)
        for at in range(0, len(names), NAMES_PER_TOUCH):
            words = " ".join(quote(f"./{name}") for name in names[at : at + NAMES_PER_TOUCH])
            yield f"broker_touch {quote(plan.directory)} {times} {words} || return"


def attempt_script(
    layers: Sequence[tuple[int, Layer]], at_site: Sequence[SiteInput], *, is_listed: bool
) -> str:
    """Unpack what an earlier attempt wrote after the listing, so that it counts as this one's result."""
    given = [number for number, layer in layers if not layer.is_resumed]
    steps = [f". ../layers/{number}.sh" for number in given]
    # Links come last, so that nothing is unpacked through one.
    placed = sorted(at_site, key=lambda each: each.how == "link")
    steps += [f"broker_place {each.how} {quote(each.path)} {quote(each.name)}" for each in placed]
    for each in (each for each in placed if each.files):
        steps.append(
            f"broker_count_files {'-L' if each.follows_links else '-H'} {quote(each.name)} {each.files}"
        )
    has_copies = any(each.how != "link" for each in at_site)  # Only the listing keeps them from coming home.
    if has_copies or (is_listed and given):
        is_large = has_copies or sum(layer.size for _, layer in layers) >= WORTH_WAITING
        wait = LONG_WAIT if is_large else SHORT_WAIT
        steps.append(f"broker_list_inputs {wait} {' '.join(map(str, given))}")
    steps += [f". ../layers/{number}.sh" for number, layer in layers if layer.is_resumed]
    return "".join(f"{step} || return\n" for step in steps)
