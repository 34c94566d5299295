"""Records the inputs that each attempt was given, its base, with which delivery compares the results."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import msgpack

from broker.model.evidence import Place
from broker.staging.store.database import Database
from broker.staging.store.layers import Layer
from broker.staging.store.manifest import Entry, TreeReader, Trees, chunks_of

_LONGEST_ATTEMPT_S = 366 * 86400

_Reference = tuple[bytes, bytes, bool]  # a layer's key among its upload's trees, its top, and `keeps_place`


class BaseEntry(NamedTuple):
    entry: Entry
    keeps_place: bool


class Base:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._large = [layer for layer in layers if len(layer.entries) > 1]
        self._single = {
            name: BaseEntry(entry, layer.keeps_place)
            for layer in layers
            if len(layer.entries) == 1
            for name, entry in layer.by_name.items()
        }

    def get(self, name: str) -> BaseEntry | None:
        for layer in self._large:
            if entry := layer.by_name.get(name):
                return BaseEntry(entry, layer.keeps_place)
        return self._single.get(name)


class Bases:
    def __init__(self, database: Database) -> None:
        self._database, self._trees = database, Trees(database)

    def record(self, token: str, given: Mapping[int, Sequence[Layer]]) -> None:
        """Record the layers in `given`, which is keyed by slot."""
        distinct = dict.fromkeys(layer for layers in given.values() for layer in layers)
        keys = {layer: b"%d" % number for number, layer in enumerate(distinct)}
        rows = []
        for slot, layers in given.items():
            references = [(keys[each], os.fsencode(each.top), each.keeps_place) for each in layers]
            rows.append((token, slot, msgpack.encode(references), time.time()))
        self._trees.put(token, ((key, chunks_of(layer.entries)) for layer, key in keys.items()))
        self._database.execute_many("INSERT OR REPLACE INTO bases VALUES (?, ?, ?, ?, NULL)", rows)

    def forget(self, token: str, *, has_kept: bool) -> None:
        """Forget an upload that is gone from its site, unless `fetch --all` could still need its bases."""
        query = "SELECT 1 FROM trees WHERE holder = ?1 UNION SELECT 1 FROM bases WHERE token = ?1"
        if not self._database.rows(query, token):
            return
        with self._database.transaction():
            if has_kept:
                self._database.execute("UPDATE bases SET swept_at = ? WHERE token = ?", time.time(), token)
            else:
                self._database.execute("DELETE FROM bases WHERE token = ?", token)
                self._trees.drop(token)

    def prune(self, cutoff: float) -> None:
        query = "SELECT DISTINCT token FROM bases WHERE swept_at < ? OR sent_at < ?"
        for (token,) in self._database.rows(query, cutoff, cutoff - _LONGEST_ATTEMPT_S):
            self.forget(token, has_kept=False)


class BaseReader:
    """Reads the bases of one batch of results, whose attempts share their layers."""

    def __init__(self, database: Database) -> None:
        self._database, self._trees = database, TreeReader(database)
        self._layers: dict[tuple[int, bytes, bool], Layer] = {}

    def base_of(self, place: Place) -> Base | None:
        if not (rows := self._database.rows("SELECT layers FROM bases WHERE token = ? AND slot = ?", *place)):
            return None
        layers = []
        for key, top, keeps_place in msgpack.decode(rows[0][0], type=list[_Reference]):
            if entries := self._trees.get(place.token, key):
                layer = Layer("", os.fsdecode(top), entries, keeps_place=keeps_place)
                layers.append(self._layers.setdefault((id(entries), top, keeps_place), layer))
        return Base(layers)
