"""Writes and reads tar headers.

`tarfile` does not serve: it spends more on each entry than the file system does, keeps every entry in memory,
and skips damaged entries when archives follow one another.
"""

import os
import tarfile
from collections.abc import Iterator
from functools import cache
from typing import IO, NamedTuple
from zlib import adler32

from broker.model.units import KIB

BLOCK = tarfile.BLOCKSIZE
CHUNK = 512 * KIB
FILE, HARD_LINK, LINK, DIRECTORY = tarfile.REGTYPE, tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE

_ZEROS = bytes(BLOCK)
_BLANK_CHECKSUM = b" " * 8
_AFTER_TARGET = tarfile.POSIX_MAGIC + bytes(247)
_SUM_OF_CONSTANTS = sum(_BLANK_CHECKSUM + tarfile.POSIX_MAGIC)
_MOST_RUNS = 2**22  # of a sparse file
_LONG_FIELDS = {tarfile.GNUTYPE_LONGNAME: b"path", tarfile.GNUTYPE_LONGLINK: b"linkpath"}


class DamagedArchiveError(Exception):
    pass


class Member(NamedTuple):
    name: str
    kind: bytes
    mode: int
    size: int  # in the archive, which is less than the file's if that is sparse
    link: str
    mtime_ns: int
    sparse_size: int | None = None  # the file's size, if its contents are a map and the runs between holes


def header(name: str, kind: bytes, mode: int, size: int, mtime_ns: int, link: str = "") -> bytes:
    """Put what ustar cannot hold, such as a fraction of a second, into an extra header in front."""
    path, target, (seconds, fraction) = os.fsencode(name), os.fsencode(link), divmod(mtime_ns, 10**9)
    records = _record(b"mtime", b"%d.%09d" % (seconds, fraction)) if fraction else b""
    if len(path) > 100 or len(target) > 100:
        # GNU's long names are taken as bytes by every tar, while pax's must be UTF-8 for some.
        longs = ((tarfile.GNUTYPE_LONGLINK, target), (tarfile.GNUTYPE_LONGNAME, path))
        before = b"".join(_continuation(long, text + b"\0") for long, text in longs if len(text) > 100)
    else:
        before = b""
    if size >= 8**11:
        records += _record(b"size", b"%d" % size)
    if records:
        before = _continuation(tarfile.XHDTYPE, records) + before
    ustar_size = size if size < 8**11 else 0
    return before + _block(path[:100], kind, mode, ustar_size, min(seconds, 8**11 - 1), target[:100])


def _record(key: bytes, value: bytes) -> bytes:
    """Build a pax record, whose length counts its own two digits."""
    return b"%d %b=%b\n" % (len(key) + len(value) + 5, key, value)


def _continuation(kind: bytes, data: bytes) -> bytes:
    return _block_before(kind, len(data)) + data + padding(len(data))


@cache
def _block_before(kind: bytes, size: int) -> bytes:
    return _block(b"././@Header", kind, 0o644, size, 0, b"")


def _block(path: bytes, kind: bytes, mode: int, size: int, mtime: int, target: bytes) -> bytes:
    start = b"%b%07o\0%b%011o\0%011o\0" % (path.ljust(100, b"\0"), mode, b"0000000\0" * 2, size, mtime)
    checksum = _sum(start) + _sum(kind + target) + _SUM_OF_CONSTANTS
    return b"%b%06o\0 %b%b%b" % (start, checksum, kind, target.ljust(100, b"\0"), _AFTER_TARGET)


def padding(size: int) -> bytes:
    return _ZEROS[: -size % BLOCK]


class Reader:
    """Reads the members of consecutive archives, as `xargs tar` writes them."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._unread = 0

    def __iter__(self) -> Iterator[Member]:
        extended: dict[bytes, bytes] = {}
        while block := self._stream.read(BLOCK):
            if block == _ZEROS:
                continue
            try:
                _check(block)
                if block[156] in b"LKxg":
                    self._read_extension(block, extended)
                    continue
                member, extended = _parse(block, extended), {}
            except ValueError:
                raise DamagedArchiveError("a header is cut off or garbled") from None
            self._unread = member.size
            yield member
            while self._unread:
                self._unread -= len(self._read(min(self._unread, CHUNK)))
            self._read(-member.size % BLOCK)

    def runs(self, member: Member) -> Iterator[tuple[int, bytes]]:
        """Yield the current member's contents, each piece with its offset in the file."""
        for offset, size in [(0, member.size)] if member.sparse_size is None else self._sparse_map():
            if size > self._unread:
                raise DamagedArchiveError("a sparse file's map is garbled")
            while size:
                data = self._read(min(size, CHUNK))
                self._unread, size = self._unread - len(data), size - len(data)
                yield offset, data
                offset += len(data)

    def _sparse_map(self) -> list[tuple[int, int]]:
        """GNU's format 1.0 starts with lines for the number of runs, and for each one's offset and size."""
        numbers: list[int] = []
        rest = b""
        while not numbers or len(numbers) <= 2 * numbers[0]:
            *lines, rest = (rest + self._read(BLOCK)).split(b"\n")
            self._unread -= BLOCK
            if self._unread < 0 or not lines or not all(each.isdigit() and len(each) < 19 for each in lines):
                raise DamagedArchiveError("a sparse file's map is garbled")
            numbers += map(int, lines)
            if numbers[0] > _MOST_RUNS:
                raise DamagedArchiveError("a sparse file has too many holes")
        return list(zip(numbers[1::2], numbers[2::2], strict=False))

    def _read_extension(self, block: bytes, extended: dict[bytes, bytes]) -> None:
        """Add what this member, which is only a header's continuation, says about the next one."""
        kind, size = block[156:157], _number(block[124:136])
        if not 0 <= size <= CHUNK:
            raise ValueError
        data = self._read(size + -size % BLOCK)[:size]
        if kind in _LONG_FIELDS:
            extended[_LONG_FIELDS[kind]] = data.rstrip(b"\0")
        while data and kind == tarfile.XHDTYPE:
            length = int(data.partition(b" ")[0])
            _, record = data[: max(length - 1, 0)].split(b" ", 1)
            key, value = record.split(b"=", 1)
            extended[key], data = value, data[length:]

    def _read(self, size: int) -> bytes:
        if len(data := self._stream.read(size)) < size:
            raise DamagedArchiveError("it ends in the middle of a file")
        return data


def _check(block: bytes) -> None:
    checksum = _sum(block[:148] + _BLANK_CHECKSUM + block[156:256]) + _sum(block[256:])
    if len(block) < BLOCK or _number(block[148:156]) != checksum:
        raise ValueError


def _parse(block: bytes, extended: dict[bytes, bytes]) -> Member:
    name, link = block[:100].partition(b"\0")[0], block[157:257].partition(b"\0")[0]
    if block[345] and block[257:265] == tarfile.POSIX_MAGIC:
        name = block[345:500].partition(b"\0")[0] + b"/" + name
    kind, size = block[156:157].replace(b"\0", FILE), _number(block[124:136])
    mtime_ns, sparse_size = _number(block[136:148]) * 10**9, None
    if extended:
        name = extended.get(b"GNU.sparse.name") or extended.get(b"path", name)
        link, size = extended.get(b"linkpath", link), int(extended.get(b"size", size))
        if b"mtime" in extended:
            seconds, _, fraction = extended[b"mtime"].partition(b".")
            mtime_ns = int(seconds + fraction[:9].ljust(9, b"0"))
        if b"GNU.sparse.realsize" in extended:
            sparse_size = int(extended[b"GNU.sparse.realsize"])
    if size < 0 or not 0 <= (sparse_size or 0) < 2**62:
        raise ValueError
    target = os.fsdecode(link) if link else ""
    return Member(os.fsdecode(name), kind, _number(block[100:108]), size, target, mtime_ns, sparse_size)


def _number(field: bytes) -> int:
    if field[0] & 0x80:  # This is GNU's binary form, in which a time before 1970 starts with 0xFF.
        return int.from_bytes(field[1:]) if field[0] == 0x80 else -1
    return int(field.strip(b"\0 ") or b"0", 8)


def _sum(data: bytes) -> int:
    """Sum up to 256 bytes quickly: the low half of their Adler-32 is their sum plus one."""
    return (adler32(data) & 0xFFFF) - 1
