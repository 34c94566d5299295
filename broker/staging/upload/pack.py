"""Writes one upload as a tar stream: the scripts, the inputs that the site lacks, and the closing marker."""

import os
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from broker.model.actions import AttemptSpec
from broker.model.errors import BrokerError, InvalidError, encodable
from broker.model.spec import Workplace
from broker.model.spool import CLOSING_MARKER, input_root
from broker.model.units import KIB, MIB
from broker.staging import tar
from broker.staging.inputs.paths import InputError
from broker.staging.store.contents import ContentReader
from broker.staging.store.digests import digest_of, open_file, read_range
from broker.staging.store.layers import FEW_ENTRIES, IMPLIED, Layer, merged
from broker.staging.store.manifest import Entry, Kind, identity_of
from broker.staging.store.site_packs import LARGE, Pack, PackName
from broker.staging.upload.delta import (
    DeltaPlanner,
    UnpackPlan,
    attempt_script,
    header_of,
    layer_scripts,
    without_future,
)
from broker.staging.upload.job_inputs import ChangedInputError, InputResolver
from broker.staging.user_store import UserStore

TINY = 32 * KIB  # A smaller layer is sent once for each job, which is cheaper than unpacking it from packs.
WORTH_CACHING = 128 * KIB  # A smaller upload skips the cache, since listing that costs a round trip.
WORTH_A_STREAM = 8 * MIB  # SSH limits each stream's bytes in flight, so larger packs get their own streams.
_HEADERS = 3 * tar.BLOCK


class CacheNeeds(NamedTuple):
    """What an upload asks of the site's cache."""

    wants_listing: bool
    sources: list[str]  # the keys of its large inputs; uploads that share one take turns


class CacheView(NamedTuple):
    site: str
    owner_tag: str
    room: int
    packs: list[str]  # the user's undamaged packs


class UploadPlan(NamedTuple):
    total_bytes: int
    reused: list[str]  # packs that the upload takes from the cache
    kept: list[str]  # packs that it brings, and that the cache is to keep
    ahead: list[str]  # packs that go into the cache before it, each in a stream of its own


class Packer:
    """Call `resolve_inputs`, then `plan`, and then read `chunks`. Always call `close`."""

    def __init__(
        self,
        store: UserStore,
        attempts: Sequence[AttemptSpec],
        scripts: Mapping[str, str],
        clock_offset_s: float,
    ) -> None:
        self._store, self._attempts, self._clock_offset_s = store, attempts, clock_offset_s
        self._site_time_ns = 0
        self._reader = ContentReader(store.snapshots.contents)
        self._scripts = {name: (text, 0o700) for name, text in scripts.items()}
        self._given: dict[int, list[Layer]] = {}  # the layers of each slot
        self._sent: dict[int, list[Layer]] = {}  # the same, with the small layers merged
        self._merged: dict[tuple[Layer, ...], Layer] = {}
        self._texts: dict[bytes, bytes] = {}
        self._direct: list[tuple[str, Entry]] = []  # files that go straight into the attempts' directories
        self._packs: list[Pack] = []
        self._ahead: dict[str, Pack] = {}
        self._directories: set[str] = set()

    def resolve_inputs(self) -> CacheNeeds:
        """Find every input before anything is sent."""
        resolver, errors = InputResolver(self._store, self._reader), dict[int, BrokerError]()
        for attempt in self._attempts:
            try:
                layers = self._given[attempt.place.slot] = resolver.layers(attempt)
                self._sent[attempt.place.slot] = self._with_small_merged(layers)
            except BrokerError as error:
                errors[attempt.place.slot] = error
        if errors:
            raise _input_error(errors)
        distinct = {layer for layers in self._sent.values() for layer in layers}
        for layer in distinct:
            self._texts |= layer.texts
        cost = sum(cost for cost in map(_cost, distinct) if cost > TINY)
        sources = {each.source_key for each in distinct if each.source_key and _cost(each) >= WORTH_CACHING}
        return CacheNeeds(cost >= WORTH_CACHING, sorted(sources))

    def plan(self, cache: CacheView) -> UploadPlan:
        self._site_time_ns = time.time_ns() + int(self._clock_offset_s * 1e9)
        listed = filter(None, map(PackName.parse, cache.packs))
        planner = DeltaPlanner(self._store.site_packs, listed, cache.room, self._site_time_ns)
        users = Counter(layer for layers in self._sent.values() for layer in layers)
        planned = {
            layer: planner.plan_layer(layer, count)
            for layer, count in users.items()
            if _cost(layer) > TINY or layer.is_resumed
        }
        kept, self._packs = planner.finish(cache.owner_tag), planner.new
        numbers = {layer: number for number, layer in enumerate(planned)}
        for layer, plan in planned.items():
            files = layer_scripts(numbers[layer], plan)
            self._scripts |= {name: (text, 0o600) for name, text in files.items()}
        for attempt in self._attempts:
            self._plan_attempt(attempt, planned, numbers)
        try:
            self._record(cache, kept, planner)
        except BrokerError as error:
            raise _input_error(dict.fromkeys(self._given, error)) from None
        direct = sum(_HEADERS + entry.size for _, entry in self._direct)
        total = direct + sum(each.size for each in self._packs)
        if len(large := [each for each in kept if each.size >= WORTH_A_STREAM]) > 1:
            self._ahead = {each.name: each for each in large}
            self._packs = [each for each in self._packs if each.name not in self._ahead]
        brought = [each.name for each in kept if each.name not in self._ahead]
        return UploadPlan(total, [each.name for each in planner.reused], brought, list(self._ahead))

    def chunks(self, pack: str | None) -> Generator[bytes, None, None]:
        """Yield the bytes of a pack that is sent ahead, or with None, of the upload itself."""
        pending, size = [], 0
        for piece in self._members(self._ahead[pack].parts) if pack else self._pieces():
            pending.append(piece)
            if (size := size + len(piece)) >= tar.CHUNK:
                yield b"".join(pending)
                pending, size = [], 0
        yield b"".join(pending)

    def close(self) -> None:
        self._reader.close()

    def _with_small_merged(self, layers: list[Layer]) -> list[Layer]:
        groups: dict[tuple[str, bool], list[Layer]] = {}
        sent = []
        for layer in layers:
            if len(layer.entries) < FEW_ENTRIES and layer.size < LARGE:
                groups.setdefault((layer.root, layer.is_resumed), []).append(layer)
            else:
                sent.append(layer)
        for group in map(tuple, groups.values()):
            if group not in self._merged:
                self._merged[group] = merged(group)
            sent.append(self._merged[group])
        return sent

    def _plan_attempt(
        self, attempt: AttemptSpec, planned: dict[Layer, UnpackPlan], numbers: dict[Layer, int]
    ) -> None:
        slot, layers = attempt.place.slot, self._sent[attempt.place.slot]
        roots = (input_root(attempt.spec), *(each.root for each in layers))
        directories = {f"{slot}/{root}" for root in roots}
        for layer in layers:
            if layer in planned:
                top, items = planned[layer].directory, planned[layer].direct
                directories |= {f"{slot}/{top}"} if items else set()
            else:
                top, items = layer.root, without_future(list(layer.by_name.items()), self._site_time_ns)
            self._direct += ((os.path.normpath(f"{slot}/{top}/{name}"), entry) for name, entry in items)
        self._directories |= {each for directory in directories for each in _with_parents(directory)}
        is_listed = attempt.spec.workplace is Workplace.STAGED and any(each in planned for each in layers)
        steps = [(numbers[layer], layer) for layer in layers if layer in planned]
        if script := attempt_script(steps, attempt.site_inputs, is_listed=is_listed):
            self._scripts[f"{slot}/unpack"] = script, 0o600

    def _record(self, cache: CacheView, kept: list[Pack], planner: DeltaPlanner) -> None:
        given = {}
        for attempt in self._attempts:
            if attempt.manifest or any(each.source for each in attempt.spec.inputs):
                slot, root = attempt.place.slot, input_root(attempt.spec)
                layers = self._given[slot]
                given[slot] = [each for each in layers if each.root == root and not each.is_resumed]
        if given:
            self._store.bases.record(self._attempts[0].place.token, given)
        if kept:
            self._store.site_packs.forget_unlisted(cache.site, set(cache.packs))
            self._store.site_packs.add(cache.site, set(kept), planner.added)

    def _pieces(self) -> Iterator[bytes]:
        """Every directory needs a header, since the site unpacks with no umask to keep the modes."""
        now_ns = self._site_time_ns - self._site_time_ns % 10**9
        directories = self._directories | ({"packs"} if self._packs else set())
        directories |= {each for name in self._scripts for each in _with_parents(os.path.dirname(name))}
        for directory in sorted(directories):
            yield header_of(directory, IMPLIED, now_ns)
        for name, (text, mode) in self._scripts.items():
            data = os.fsencode(text)
            yield tar.header(name, tar.FILE, mode, len(data), now_ns) + data + tar.padding(len(data))
        yield from self._members((name, entry, True) for name, entry in self._direct)
        for pack in self._packs:
            yield tar.header(f"packs/{pack.name}", tar.FILE, 0o400, pack.size, now_ns)
            yield from self._members(pack.parts)
        yield tar.header(CLOSING_MARKER, tar.FILE, 0o600, 0, now_ns) + bytes(2 * tar.BLOCK)

    def _members(self, parts: Iterable[tuple[str, Entry, bool]]) -> Iterator[bytes]:
        for name, entry, with_contents in parts:
            yield header_of(name, entry, self._site_time_ns)
            if with_contents and entry.size:
                try:
                    yield from self._contents(entry)
                except BrokerError as error:
                    slots = frozenset(slot for slot, layers in self._given.items() if _holds(layers, entry))
                    raise InputError(dict.fromkeys(slots, str(error)), passing=slots) from None
                yield tar.padding(entry.size)

    def _contents(self, entry: Entry) -> Iterable[bytes]:
        if entry.digest in self._texts:
            return [self._texts[entry.digest]]
        if entry.digest in self._reader.found:
            return self._reader.read(entry.digest)
        return _read_verified(entry)


def _read_verified(entry: Entry) -> Iterator[bytes]:
    """A file may grow meanwhile, as a log does, as long as the bytes that were hashed stay as they are."""
    with suppress(OSError), open_file(entry.path) as descriptor:
        left = entry.size
        for data in read_range(descriptor, 0, entry.size) if _still_has(descriptor, entry) else ():
            left -= len(data)
            yield data
        if not left and _still_has(descriptor, entry):
            return
    raise InvalidError(f"the input {entry.path} changed while it was being sent")


def _still_has(descriptor: int, entry: Entry) -> bool:
    is_untouched = identity_of(os.fstat(descriptor)) == entry.identity
    return is_untouched or digest_of(read_range(descriptor, 0, entry.size)) == entry.digest


def _cost(layer: Layer) -> int:
    return layer.size + _HEADERS * len(layer.entries)


def _holds(layers: list[Layer], entry: Entry) -> bool:
    files = (each for layer in layers for each in layer.entries if each.kind is Kind.FILE)
    return any(each.digest == entry.digest for each in files)


def _with_parents(directory: str) -> Iterator[str]:
    directory = os.path.normpath(directory)
    while directory not in ("", "."):
        yield directory
        directory = os.path.dirname(directory)


def _input_error(errors: dict[int, BrokerError]) -> InputError:
    return InputError(
        {slot: encodable(str(error)) for slot, error in errors.items()},
        passing=frozenset(slot for slot, error in errors.items() if not isinstance(error, InvalidError)),
        changed=frozenset(slot for slot, error in errors.items() if isinstance(error, ChangedInputError)),
    )
