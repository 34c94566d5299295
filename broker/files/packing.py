"""Write one upload as a tar stream: the scripts, each attempt's inputs, and the closing marker."""

import os
import stat
import tarfile
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from shlex import quote

from broker.files.inputs import Source, sources_of, stdin_path, unreadable, walk
from broker.model.actions import Parcel
from broker.model.errors import InvalidError
from broker.model.spec import Input
from broker.model.spool import CLOSING_MARKER, input_root
from broker.model.units import KIB

CHUNK = 256 * KIB
WORTH_SHARING = 16 * KIB  # below this, sending a file again costs less than a `cp` at the site


class ParcelError(InvalidError):
    """These attempts cannot be packed. The others are not to blame."""

    def __init__(self, reasons: dict[int, str]) -> None:
        super().__init__("; ".join(reasons.values()))
        self.reasons = reasons


class Packer:
    """Every entry gets the time `stamp`, so that the site can tell which inputs the job changed."""

    def __init__(self, parcels: Sequence[Parcel], scripts: Mapping[str, str], stamp: int) -> None:
        self._parcels, self._scripts, self._stamp = parcels, scripts, stamp
        self._shares: dict[tuple[str, Input], int] = {}
        self.total_bytes = 0

    def _survey(self) -> None:
        """Find every input before anything is sent, and decide which to send only once."""
        users = Counter(
            (parcel.spec.directory, each) for parcel in self._parcels for each in parcel.spec.inputs
        )
        problems = {}
        for (directory, each), count in users.items():
            try:
                sizes = [status.st_size for root in sources_of(each, directory) for _, status in walk(root)]
            except InvalidError as error:
                problems[directory, each] = str(error)
                continue
            if count > 1 and sum(sizes) + tarfile.BLOCKSIZE * len(sizes) > WORTH_SHARING:
                self._shares[directory, each], count = len(self._shares), 1
            self.total_bytes += count * sum(sizes)
        reasons = {
            parcel.place.slot: problem
            for parcel in self._parcels
            for each in parcel.spec.inputs
            if (problem := problems.get((parcel.spec.directory, each)))
        }
        if reasons:
            raise ParcelError(reasons)

    def chunks(self) -> Generator[bytes, None, None]:
        self._survey()
        pending, size = [], 0
        for piece in self._pieces():
            pending.append(piece)
            if (size := size + len(piece)) >= CHUNK:
                yield b"".join(pending)
                pending, size = [], 0
        yield b"".join(pending)

    def _pieces(self) -> Iterator[bytes]:
        for name, text in self._scripts.items():
            yield from self._text(name, text, 0o700)
        sent: set[int] = set()
        for parcel in self._parcels:
            try:
                yield from self._parcel(parcel, sent)
            except InvalidError as error:
                raise ParcelError({parcel.place.slot: str(error)}) from None
        yield from self._text(CLOSING_MARKER, "")
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _parcel(self, parcel: Parcel, sent: set[int]) -> Iterator[bytes]:
        spec, slot = parcel.spec, parcel.place.slot
        root = f"{slot}/{input_root(spec)}"
        yield self._header(root, 0o755, kind=tarfile.DIRTYPE)
        given: list[str] = []
        shares = []
        for each in spec.inputs:
            if (share := self._shares.get((spec.directory, each))) is None:
                yield from self._input(each, spec.directory, root, given)
                continue
            shares.append(f"{share}\n")
            if share not in sent:
                sent.add(share)
                its_files: list[str] = []
                yield from self._input(each, spec.directory, f"shared/{share}", its_files)
                yield from self._text(f"shared/{share}.given", _listing(its_files))
        if shares:
            yield from self._text(f"{slot}/shares", "".join(shares))
        if spec.inputs:
            yield from self._text(f"{slot}/given", _listing(given))
        if path := stdin_path(spec):
            yield from self._file(Source(path, "stdin"), str(slot), 0o600)

    def _input(self, each: Input, directory: str, root: str, given: list[str]) -> Iterator[bytes]:
        extra_mode = 0o755 if each.executable else 0o600
        if each.text is not None and each.name:
            given.append(each.name)
            yield from self._text(f"{root}/{each.name}", each.text, 0o644 | extra_mode)
        for top in sources_of(each, directory):
            for source, status in walk(top):
                mode = status.st_mode & 0o777
                if stat.S_ISDIR(status.st_mode):
                    yield self._header(f"{root}/{source.name}", mode | 0o700, kind=tarfile.DIRTYPE)
                else:
                    given.append(source.name)
                    yield from self._file(source, root, mode | extra_mode)

    def _file(self, source: Source, root: str, mode: int) -> Iterator[bytes]:
        try:
            with open(source.path, "rb", buffering=0) as file:
                left = size = os.fstat(file.fileno()).st_size
                yield self._header(f"{root}/{source.name}", mode, size)
                while left and (data := file.read(min(left, CHUNK))):
                    left -= len(data)
                    yield data
        except OSError as error:
            raise unreadable(source.path, error) from None
        if left:
            raise InvalidError(
                f"the input {source.path} shrank while it was being sent; leave it alone until then"
            )
        yield bytes(-size % tarfile.BLOCKSIZE)

    def _text(self, name: str, text: str, mode: int = 0o600) -> Iterator[bytes]:
        data = os.fsencode(text)
        yield self._header(name, mode, len(data)) + data + bytes(-len(data) % tarfile.BLOCKSIZE)

    def _header(self, name: str, mode: int, size: int = 0, kind: bytes = tarfile.REGTYPE) -> bytes:
        entry = tarfile.TarInfo(name)
        entry.mode, entry.size, entry.type, entry.mtime = mode, size, kind, self._stamp
        return entry.tobuf(tarfile.GNU_FORMAT)


def _listing(names: Iterable[str]) -> str:
    return "".join(f"given {quote(name)}\n" for name in names)
