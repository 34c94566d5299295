"""Builds the shell commands that read, write and checksum one piece of the data set at a path."""

import os
import time
from collections.abc import Iterable
from shlex import join, quote

from broker.model.units import MIB
from broker.staging.data_sets.pieces import Item, Piece
from broker.staging.store.manifest import Kind


def names_of(items: Iterable[Item]) -> str:
    """Each name starts with `./`, so that none is taken for an option."""
    return join(f"./{os.fsdecode(each.name)}" for each in items)


def checksum(path: str, piece: Piece) -> str:
    return _enter(path, piece) + _sum(path, piece)


def send(path: str, piece: Piece, *, follows_links: bool) -> str:
    """The piece goes to stdout. It is then read a second time, and its checksum goes to stderr."""
    archive = f'TAR_OPTIONS=--no-unquote COPYFILE_DISABLE=1 tar c{"h" * follows_links}f - "$@"'
    reading = archive if piece.offset is None else _read_range(path, piece)
    return f"{_enter(path, piece)}{reading} && {_sum(path, piece)} >&2"


def receive(path: str, piece: Piece) -> str:
    """The piece comes on stdin. The checksum of what has been stored goes to stdout."""
    if piece.offset is None:
        writing = "(umask 0 && LC_ALL=C TAR_OPTIONS='' exec tar xof -) && cat >/dev/null"
    else:
        [item] = piece.items
        stamp = time.strftime("%Y%m%d%H%M.%S", time.gmtime(min(item.mtime_ns // 10**9, 2**32)))
        writing = f"data_write_range {_file(path, item)} {piece.offset // MIB} {item.mode | 0o400:o} {stamp}"
    return f"{_enter(path, piece)}{writing} && {_sum(path, piece)}"


def _enter(path: str, piece: Piece) -> str:
    return f"cd {quote(path)} && set -- {names_of(piece.items)} && " if piece.offset is None else ""


def _sum(path: str, piece: Piece) -> str:
    if piece.offset is not None:
        return f"data_sum {_read_range(path, piece)}"
    return 'data_sum cat "$@"' if piece.kind is Kind.FILE else "data_sum true"


def _read_range(path: str, piece: Piece) -> str:
    first, count = (piece.offset or 0) // MIB, max(-(-piece.size // MIB), 1)
    return f"data_read_range {_file(path, piece.items[0])} {first} {count}"


def _file(path: str, item: Item) -> str:
    return quote(f"{path}/{os.fsdecode(item.name)}" if item.name else path)
