"""The queries behind the totals of a search."""

from collections import Counter

from msgspec import Struct
from msgspec.json import decode
from sqlalchemy import Connection, select

from broker.model.states import State
from broker.store.queries import owner_as_filter
from broker.store.tables import submissions, transitions


class _Counts(Struct):
    """This part of a submission's progress is much quicker to decode than the whole."""

    counts: dict[State, int]


def changed_since(connection: Connection, seq: int) -> set[int]:
    """Return the submissions that have an entry in the log after this one."""
    return set(connection.scalars(select(transitions.c.number).where(transitions.c.seq > seq)))


def counts(connection: Connection, numbers: range, owner: str | None) -> Counter[State]:
    query = select(submissions.c.progress).where(submissions.c.number.between(numbers[0], numbers[-1]))
    found: Counter[State] = Counter()
    for progress in connection.scalars(query.where(owner_as_filter == owner) if owner else query).all():
        found.update(decode(progress, type=_Counts).counts)
    return found
