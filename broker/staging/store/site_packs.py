"""Indexes the packs in sites' caches. A pack is a run of tar members, and the index has their offsets.

A site builds a job's directory by feeding ranges of packs to `tar`. That needs no file for each cached input,
and no process for each.
"""

import os
import re
import secrets
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from blake3 import blake3

from broker.model.spec import Input
from broker.model.units import MIB
from broker.staging.store.database import Database
from broker.staging.store.manifest import Entry, Kind

LARGE = 4 * MIB  # An input or a file of this size has packs of its own.
SMALL_INPUTS = "small"  # the source key of the packs that hold all the others

_NAME = re.compile(r"(\w+)-(\w+)-\w+-(\d{1,18})", re.ASCII)
_UPLOAD_S = 7 * 86400  # A pack that its site does not list may still be on its way for this long.


def source_key(directory: str, each: Input) -> str:
    """Return the name by which placement knows an input, whatever its version."""
    return blake3(os.fsencode(os.path.normpath(os.path.join(directory, each.source or "")))).hexdigest(12)


def member_key(name: str, entry: Entry) -> bytes:
    """Key a file by its contents, so that any name finds it. Key other entries by their names."""
    if entry.size:
        return entry.digest[:16]
    return blake3(os.fsencode(f"{entry.kind}\0{name}\0{entry.target * (entry.kind is Kind.LINK)}")).digest(16)


class PackName(NamedTuple):
    """The facts that a pack's file name holds."""

    name: str
    owner_tag: str
    source_key: str
    size: int

    @classmethod
    def parse(cls, name: str) -> "PackName | None":
        found = _NAME.fullmatch(name)
        return cls(name, found[1], found[2], int(found[3])) if found else None


@dataclass(eq=False)
class Pack:
    source_key: str = SMALL_INPUTS
    name: str = ""  # A new pack is named once its size is known.
    size: int = 0
    parts: list[tuple[str, Entry, bool]] = field(default_factory=list)  # to send: name, entry, with contents

    def assign_name(self, owner_tag: str) -> None:
        self.name = f"{owner_tag}-{self.source_key}-{secrets.token_hex(8)}-{self.size}"


class Member(NamedTuple):
    pack: Pack
    start: int
    header: int  # the size of the header
    size: int  # the size of the header and the padded contents
    name: str
    mode: int
    mtime_ns: int


class SitePackIndex:
    def __init__(self, database: Database) -> None:
        self._database = database

    def members(self, keys: Collection[bytes], packs: dict[str, Pack]) -> Iterator[tuple[bytes, Member]]:
        """Yield the members of these packs that have one of the keys, the oldest first."""
        query = "SELECT rowid, * FROM site_members WHERE key IN (...)"
        rows = sorted(self._database.rows_among(query, keys))
        for _, key, pack, start, header, size, name, mode, mtime in rows:
            if pack in packs:
                yield key, Member(packs[pack], start, header, size, os.fsdecode(name), mode, mtime)

    def add(self, site: str, packs: Collection[Pack], members: Iterable[tuple[bytes, Member]]) -> None:
        """Record packs before they are sent. A record is used only once the site lists its pack."""
        rows = sorted(
            (key, pack.name, start, header, size, os.fsencode(name), mode, mtime_ns)
            for key, (pack, start, header, size, name, mode, mtime_ns) in members
            if pack in packs
        )
        with self._database.transaction():
            self._database.execute_many(
                "INSERT INTO site_packs VALUES (?, ?, ?)", ((each.name, site, time.time()) for each in packs)
            )
            self._database.execute_many("INSERT INTO site_members VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def forget_unlisted(self, site: str, listed: Collection[str]) -> None:
        query = "SELECT name FROM site_packs WHERE site = ? AND sent_at < ?"
        old = self._database.rows(query, site, time.time() - _UPLOAD_S)
        if gone := [(name,) for (name,) in old if name not in listed]:
            with self._database.transaction():
                self._database.execute_many("DELETE FROM site_members WHERE pack = ?", gone)
                self._database.execute_many("DELETE FROM site_packs WHERE name = ?", gone)
