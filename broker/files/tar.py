"""Tar headers, written and read. `tarfile` spends more on each entry than the file system does, keeps every
entry in memory, and passes over damaged ones when archives follow one another."""

import os
import tarfile
from collections.abc import Iterator
from typing import IO, NamedTuple
from zlib import adler32

from broker.model.units import KIB

BLOCK = tarfile.BLOCKSIZE
CHUNK = 512 * KIB
FILE, HARD_LINK, LINK, DIRECTORY = tarfile.REGTYPE, tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE

_ZEROS = bytes(BLOCK)
_BLANK_CHECKSUM = b" " * 8
_AFTER_KIND = bytes(100) + tarfile.GNU_MAGIC + bytes(247)
_LONG_FIELDS = {tarfile.GNUTYPE_LONGNAME: b"path", tarfile.GNUTYPE_LONGLINK: b"linkpath"}


class DamagedArchiveError(Exception):
    pass


class Member(NamedTuple):
    name: str
    kind: bytes
    mode: int
    size: int
    link: str


def header(name: str, kind: bytes, mode: int, size: int, mtime: int) -> bytes:
    path = os.fsencode(name)
    if len(path) > 100 or size >= 8**11:
        entry = tarfile.TarInfo(name)
        entry.type, entry.mode, entry.size, entry.mtime = kind, mode, size, mtime
        return entry.tobuf(tarfile.GNU_FORMAT)
    start = b"%b%07o\0%b%011o\0%011o\0" % (path.ljust(100, b"\0"), mode, b"0000000\0" * 2, size, mtime)
    checksum = _sum(start + _BLANK_CHECKSUM + kind + tarfile.GNU_MAGIC)
    return b"%b%06o\0 %b%b" % (start, checksum, kind, _AFTER_KIND)


def padding(size: int) -> bytes:
    return _ZEROS[: -size % BLOCK]


class Reader:
    """The members of one archive after another, as `xargs tar` writes them."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._unread = 0

    def __iter__(self) -> Iterator[Member]:
        extended: dict[bytes, bytes] = {}
        while block := self._stream.read(BLOCK):
            if block == _ZEROS:
                continue
            try:
                member = _parse(block, extended)
                self._unread, extended = member.size, self._extension(member, extended)
            except ValueError:
                raise DamagedArchiveError("a header is cut off or garbled") from None
            if member.kind not in b"LKxg":
                yield member
                while self._unread:
                    self._unread -= len(self._read(min(self._unread, CHUNK)))
            else:
                self._unread = 0
            self._read(-member.size % BLOCK)

    def contents(self) -> Iterator[bytes]:
        """Of the current member."""
        while self._unread:
            data = self._read(min(self._unread, CHUNK))
            self._unread -= len(data)
            yield data

    def _extension(self, member: Member, extended: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """What this member, if it is only a header's continuation, says about the next one."""
        if member.kind not in b"LKxg":
            return {}
        if member.size > CHUNK:
            raise ValueError
        data = self._read(member.size)
        if member.kind in _LONG_FIELDS:
            return extended | {_LONG_FIELDS[member.kind]: data.rstrip(b"\0")}
        while data and member.kind == tarfile.XHDTYPE:
            length = int(data.partition(b" ")[0])
            _, record = data[: max(length - 1, 0)].split(b" ", 1)
            key, value = record.split(b"=", 1)
            extended, data = extended | {key: value}, data[length:]
        return extended

    def _read(self, size: int) -> bytes:
        if len(data := self._stream.read(size)) < size:
            raise DamagedArchiveError("it ends in the middle of a file")
        return data


def _parse(block: bytes, extended: dict[bytes, bytes]) -> Member:
    checksum = _sum(block[:148] + _BLANK_CHECKSUM + block[156:256]) + _sum(block[256:])
    if len(block) < BLOCK or _number(block[148:156]) != checksum:
        raise ValueError
    name, link = block[:100].partition(b"\0")[0], block[157:257].partition(b"\0")[0]
    if block[345] and block[257:265] == tarfile.POSIX_MAGIC:
        name = block[345:500].partition(b"\0")[0] + b"/" + name
    kind, size = block[156:157].replace(b"\0", FILE), _number(block[124:136])
    if extended and kind not in b"LKxg":
        name, link = extended.get(b"path", name), extended.get(b"linkpath", link)
        size = int(extended.get(b"size", size))
    if size < 0:
        raise ValueError
    return Member(os.fsdecode(name), kind, _number(block[100:108]), size, os.fsdecode(link) if link else "")


def _number(field: bytes) -> int:
    return int.from_bytes(field[1:]) if field[0] == 0x80 else int(field.strip(b"\0 ") or b"0", 8)


def _sum(data: bytes) -> int:
    """Of up to 256 bytes, the low half of Adler-32 is their sum plus one."""
    return (adler32(data) & 0xFFFF) - 1
