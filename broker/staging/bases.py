"""What each attempt was given. Delivery compares its results, and the files at home, with this base."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import msgpack

from broker.model.evidence import Place
from broker.staging.database import Database
from broker.staging.layers import Layer
from broker.staging.manifest import Entry, Trees, chunks_of

_LONGEST_ATTEMPT_S = 366 * 86400

_Reference = tuple[bytes, bytes, bool]  # a layer's key among its upload's trees, its top, and `keeps_place`


class Given(NamedTuple):
    entry: Entry
    keeps_place: bool


class Base:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._large = [layer for layer in layers if len(layer.entries) > 1]
        self._single = {
            name: Given(entry, layer.keeps_place)
            for layer in layers
            if len(layer.entries) == 1
            for name, entry in layer.by_name.items()
        }

    def get(self, name: str) -> Given | None:
        for layer in self._large:
            if entry := layer.by_name.get(name):
                return Given(entry, layer.keeps_place)
        return self._single.get(name)


class Bases:
    def __init__(self, database: Database) -> None:
        self._database, self._trees = database, Trees(database)

    def record(self, token: str, given: Mapping[int, Sequence[Layer]]) -> None:
        """`given` has the layers of each slot."""
        keys = {
            layer: b"%d" % at
            for at, layer in enumerate({each: None for its in given.values() for each in its})
        }
        trees = [(key, chunks_of(layer.entries)) for layer, key in keys.items()]
        rows = [
            (
                token,
                slot,
                msgpack.encode([(keys[each], os.fsencode(each.top), each.keeps_place) for each in its]),
                time.time(),
            )
            for slot, its in given.items()
        ]
        with self._database.transaction():
            self._trees.put(token, trees)
            self._database.execute_many("INSERT OR REPLACE INTO bases VALUES (?, ?, ?, ?, NULL)", rows)

    def load(self, place: Place, loaded: dict[tuple[str, bytes], Layer]) -> Base | None:
        """`loaded` lets the attempts of a batch share their layers. None if nothing was recorded."""
        if not (rows := self._database.rows("SELECT layers FROM bases WHERE token = ? AND slot = ?", *place)):
            return None
        references = msgpack.decode(rows[0][0], type=list[_Reference])
        for key, top, keeps_place in references:
            if (place.token, key) not in loaded:
                entries = self._trees.get(place.token, key) or []
                loaded[place.token, key] = Layer("", os.fsdecode(top), entries, keeps_place=keeps_place)
        return Base([loaded[place.token, key] for key, *_ in references])

    def forget(self, token: str, *, has_kept: bool) -> None:
        """The upload is gone from its site. Its bases stay while `fetch --all` could need them."""
        if not self._database.rows("SELECT 1 FROM bases WHERE token = ? LIMIT 1", token):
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
