"""Write one upload as a tar stream: the scripts, each attempt's inputs, and the closing marker."""

import os
import stat
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from shlex import quote

from broker.files import tar
from broker.files.inputs import Source, sources_of, stdin_path, unreadable, walk
from broker.files.large import LARGE, Origin, Version, fingerprint, size_of, version_of
from broker.model.actions import Parcel
from broker.model.errors import InvalidError
from broker.model.spec import Input
from broker.model.spool import CLOSING_MARKER, input_root
from broker.model.units import KIB

WORTH_SHARING = 16 * KIB  # below this, sending a file again costs less than a `cp` at the site


class ParcelError(InvalidError):
    """These attempts cannot be packed. The others are not to blame."""

    def __init__(self, reasons: dict[int, str], passing: frozenset[int] = frozenset()) -> None:
        super().__init__("; ".join(reasons.values()))
        self.reasons, self.passing = reasons, passing


@dataclass
class _Load:
    """Files that travel together: into each job's directory, or once into `shared/SHARE`."""

    executable: bool
    tree: list[tuple[Source, os.stat_result]] = field(default_factory=list)
    share: int | None = None
    version: Version | None = None  # set for one large source, which the cache may keep

    @property
    def size(self) -> int:
        return size_of(status for _, status in self.tree)

    @cached_property
    def names(self) -> set[str]:
        return {source.name for source, status in self.tree if stat.S_ISREG(status.st_mode)}


class Packer:
    """Every entry gets the time `stamp`, so that the site can tell which inputs the job changed."""

    def __init__(self, parcels: Sequence[Parcel], scripts: Mapping[str, str], stamp: int) -> None:
        self._parcels, self._scripts, self._stamp = parcels, scripts, stamp
        self._users = Counter(
            (parcel.spec.directory, each) for parcel in parcels for each in parcel.spec.inputs
        )
        self._loads: dict[tuple[str, Input], list[_Load]] = {}
        self._shared: list[_Load] = []

    def survey(self, cache_size: int, origins: Mapping[str, Origin]) -> dict[str, Version]:
        """Find every input before anything is sent. Returns the large ones, by their paths in the upload."""
        problems = {}
        for (directory, each), users in self._users.items():
            try:
                loads = self._loads[directory, each] = _loads(each, directory, cache_size, origins)
            except InvalidError as error:
                problems[directory, each] = str(error)
                continue
            for load in loads:
                if load.version or (users > 1 and load.size + tar.BLOCK * len(load.tree) > WORTH_SHARING):
                    self._mark_shared(load)
        reasons = {
            parcel.place.slot: problem
            for parcel in self._parcels
            for each in parcel.spec.inputs
            if (problem := problems.get((parcel.spec.directory, each)))
        }
        if reasons:
            raise ParcelError(reasons)
        for directory, inputs in {(each.spec.directory, each.spec.inputs) for each in self._parcels}:
            self._keep_order([load for each in inputs for load in self._loads[directory, each]])
        return {
            f"shared/{load.share}/{load.tree[0][0].name}": load.version
            for load in self._shared
            if load.version
        }

    def _mark_shared(self, load: _Load) -> None:
        load.share = len(self._shared)
        self._shared.append(load)

    def _keep_order(self, loads: list[_Load]) -> None:
        """A later input replaces an earlier one. Shares are copied last, so one that meets a share is one."""
        shared: list[_Load] = []
        for load in loads:
            if load.share is None and any(not earlier.names.isdisjoint(load.names) for earlier in shared):
                self._mark_shared(load)
            if load.share is not None:
                shared.append(load)

    def total_bytes(self, cached: Collection[Version]) -> int:
        return sum(
            load.size * (self._users[key] if load.share is None else load.version not in cached)
            for key, loads in self._loads.items()
            for load in loads
        )

    def chunks(self, cached: Collection[Version] = ()) -> Generator[bytes, None, None]:
        """What is `cached` is left out."""
        pending, size = [], 0
        for piece in self._pieces(cached):
            pending.append(piece)
            if (size := size + len(piece)) >= tar.CHUNK:
                yield b"".join(pending)
                pending, size = [], 0
        yield b"".join(pending)

    def _pieces(self, cached: Collection[Version]) -> Iterator[bytes]:
        for name, text in self._scripts.items():
            yield self._text(name, text, 0o700)
        sent: set[int] = set()
        for parcel in self._parcels:
            try:
                yield from self._parcel(parcel, sent, cached)
            except InvalidError as error:
                raise ParcelError({parcel.place.slot: str(error)}) from None
        yield self._text(CLOSING_MARKER, "") + bytes(2 * tar.BLOCK)

    def _parcel(self, parcel: Parcel, sent: set[int], cached: Collection[Version]) -> Iterator[bytes]:
        spec, slot = parcel.spec, parcel.place.slot
        root = f"{slot}/{input_root(spec)}"
        yield tar.header(root, tar.DIRECTORY, 0o755, 0, self._stamp)
        given, shares = [], []
        for each in spec.inputs:
            if each.text is not None and each.name:
                given.append(each.name)
                yield self._text(f"{root}/{each.name}", each.text, 0o755 if each.executable else 0o644)
            for load in self._loads[spec.directory, each]:
                if load.share is None:
                    given += load.names
                    yield from self._load(load, root)
                    continue
                shares.append(f"{load.share}\n")
                if load.share not in sent:
                    sent.add(load.share)
                    yield from self._share(load, cached)
        if shares:
            yield self._text(f"{slot}/shares", "".join(shares))
        if spec.inputs:
            yield self._text(f"{slot}/given", _listing(given))
        if path := stdin_path(spec):
            [(source, status), *_] = walk(Source(path, "stdin"))
            yield from self._file(source, str(slot), 0o600, status)

    def _share(self, load: _Load, cached: Collection[Version]) -> Iterator[bytes]:
        root = f"shared/{load.share}"
        yield self._text(f"{root}.given", _listing(load.names))
        if load.version:
            yield self._text(f"{root}.large", f"broker_adopt {quote(load.tree[0][0].name)} {load.version}\n")
        if load.version not in cached:
            yield from self._load(load, root)

    def _load(self, load: _Load, root: str) -> Iterator[bytes]:
        extra_mode = 0o755 if load.executable else 0o600
        for source, status in load.tree:
            mode = status.st_mode & 0o777
            if stat.S_ISDIR(status.st_mode):
                yield tar.header(f"{root}/{source.name}", tar.DIRECTORY, mode | 0o700, 0, self._stamp)
            else:
                yield from self._file(source, root, mode | extra_mode, status, strict=bool(load.version))

    def _file(
        self, source: Source, root: str, mode: int, status: os.stat_result, *, strict: bool = False
    ) -> Iterator[bytes]:
        """A file may grow meanwhile, as logs do, unless it is `strict`ly to be the version that was found."""
        left = status.st_size
        yield tar.header(f"{root}/{source.name}", tar.FILE, mode, left, self._stamp)
        try:
            descriptor = os.open(source.path, os.O_RDONLY)
            try:
                while left and (data := os.read(descriptor, min(left, tar.CHUNK))):
                    left -= len(data)
                    yield data
                changed = left or (
                    strict and fingerprint(os.fstat(descriptor))[:-1] != fingerprint(status)[:-1]
                )
            finally:
                os.close(descriptor)
        except OSError as error:
            raise unreadable(source.path, error) from None
        if changed:
            raise InvalidError(
                f"the input {source.path} changed while it was being sent; leave it alone until then"
            )
        yield tar.padding(status.st_size)

    def _text(self, name: str, text: str, mode: int = 0o600) -> bytes:
        data = os.fsencode(text)
        return tar.header(name, tar.FILE, mode, len(data), self._stamp) + data + tar.padding(len(data))


def _loads(each: Input, directory: str, cache_size: int, origins: Mapping[str, Origin]) -> list[_Load]:
    loads = [rest := _Load(each.executable)]
    for top in sources_of(each, directory):
        load = _Load(each.executable, list(walk(top)))
        if max(LARGE, WORTH_SHARING * len(load.tree)) <= load.size <= cache_size:
            statuses = [status for _, status in load.tree]
            load.version = version_of(top.path, statuses, each.executable, origins.get(top.path))
            loads.append(load)
        else:
            rest.tree += load.tree
    return loads


def _listing(names: Iterable[str]) -> str:
    return "".join(f"given {quote(name)}\n" for name in names)
