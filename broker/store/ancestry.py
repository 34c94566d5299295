"""The jobs that a job has waited for, directly or through others."""

import threading
from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import decode
from sqlalchemy import Connection, select

from broker.model.actions import Ancestors
from broker.model.ids import JobId
from broker.model.spec import Dependency, Workplace
from broker.store.tables import specs

MOST_REMEMBERED = 64


class _Spec(Struct):
    """Only these fields of a job description are decoded, because the rest can be large."""

    after: tuple[Dependency, ...] = ()
    workplace: Workplace = Workplace.STAGED


class _Lineage(NamedTuple):
    common: Ancestors
    by_index: frozenset[int]  # In these arrays, a job's ancestor is the one with its own index.

    def of(self, member: int | None) -> Ancestors:
        """Without an index, these are the ancestors of all the jobs."""
        whole, members, any_in_place = self.common.whole, self.common.members, self.common.any_in_place
        if member is None:
            return Ancestors(whole | self.by_index, members, any_in_place) if self.by_index else self.common
        return Ancestors(whole, members | {JobId(each, member) for each in self.by_index}, any_in_place)


class Ancestry:
    """This caches the latest answers, so that each job of a long chain costs one query."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[_Lineage, bool]] = {}  # The flag marks a job that runs in place.
        self._lock = threading.Lock()

    def of(self, connection: Connection, jobs: Collection[JobId]) -> dict[JobId, Ancestors]:
        with self._lock:
            self._learn(connection, numbers := {each.number for each in jobs})
            found = {each: self._known[each.number][0].of(each.member) for each in jobs}
            others = [number for number in self._known if number not in numbers]
            for number in others[:-MOST_REMEMBERED]:
                del self._known[number]
            return found

    def _learn(self, connection: Connection, numbers: set[int]) -> None:
        unknown: dict[int, _Spec] = {}
        pending = numbers - self._known.keys()
        while pending:
            number = pending.pop()
            text = connection.scalar(select(specs.c.spec).where(specs.c.number == number))
            unknown[number] = decode(text or "{}", type=_Spec)  # Retention may have deleted it.
            parents = {_parent(each).number for each in unknown[number].after}
            pending |= {each for each in parents if each not in unknown and each not in self._known}
        for number in sorted(unknown):  # A parent always has the lower number.
            self._known[number] = (
                self._lineage(unknown[number]),
                unknown[number].workplace is Workplace.IN_PLACE,
            )

    def _lineage(self, spec: _Spec) -> _Lineage:
        whole, members, by_index, any_in_place = set[int](), set[JobId](), set[int](), False
        for dependency in spec.after:
            parent = _parent(dependency)
            lineage, is_in_place = self._known[parent.number]
            above = lineage.common if dependency.by_index else lineage.of(parent.member)
            whole |= above.whole
            members |= above.members
            any_in_place |= above.any_in_place or is_in_place
            if dependency.by_index:
                by_index |= {parent.number, *lineage.by_index}
            elif parent.member is None:
                whole.add(parent.number)
            else:
                members.add(parent)
        return _Lineage(Ancestors(frozenset(whole), frozenset(members), any_in_place), frozenset(by_index))


def _parent(dependency: Dependency) -> JobId:
    return JobId.parse(dependency.job or "")
