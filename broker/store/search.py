"""The queries behind a search. Each reads one range of submissions or of an array's jobs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import msgspec
from msgspec import Struct
from msgspec.json import decode
from sqlalchemy import ColumnElement, Connection, Select, bindparam, null, select

from broker.model.records import Job
from broker.model.sites import site_name_of
from broker.model.states import AT_GATEWAY, State
from broker.store.tables import jobs, specs, submissions, transitions

_ROWS_AT_ONCE = 500
_RECORDS = select(jobs.c.record).where(
    jobs.c.number == bindparam("number"), jobs.c.member.in_(bindparam("members", expanding=True))
)


class Naming(Struct):
    """This is the part of a spec that names its jobs. It is much quicker to decode than the whole."""

    name: str = ""
    command: tuple[str, ...] = ()
    labels: dict[str, str] = {}


class _Counts(Struct):
    counts: dict[State, int]


class _Attempt(Struct):
    site: str


class _Attempts(Struct):
    attempts: list[_Attempt] = []


def changed_since(connection: Connection, seq: int) -> set[int]:
    """Return the submissions that have an entry in the log after this one."""
    return set(connection.scalars(select(transitions.c.number).where(transitions.c.seq > seq)))


def summaries(
    connection: Connection, numbers: range, owner: str | None, *, named: bool
) -> Iterator[tuple[int, dict[State, int], Naming]]:
    """Yield each submission's number and counts. Its spec is left unread unless `named` is set."""
    number = submissions.c.number
    query = select(number, submissions.c.progress, specs.c.spec if named else null())
    query = query.where(number >= numbers.start, number < numbers.stop)
    if named:
        query = query.join(specs, specs.c.number == number)
    if owner:
        query = query.where(submissions.c.owner == owner)
    for each, progress, spec in connection.execute(query).all():
        yield each, decode(progress, type=_Counts).counts, decode(spec or "{}", type=Naming)


def counts_at(connection: Connection, numbers: range, site: str) -> dict[int, Counter[State]]:
    """Count the jobs of each submission that are at this site, or have ended there."""
    counts: defaultdict[int, Counter[State]] = defaultdict(Counter)
    in_range = jobs.c.number.between(numbers.start, numbers.stop - 1)
    for number, _, state in _placed(connection, in_range, site):
        counts[number][state] += 1
    return counts


def placed_members(
    connection: Connection, number: int, members: range, states: Collection[State], site: str | None
) -> Iterator[tuple[int, State]]:
    """Yield the index and state of the jobs that have a record, in order and as they are read."""
    wanted = (jobs.c.number == number) & jobs.c.member.between(members.start, members.stop - 1)
    placed = _placed(connection, wanted & jobs.c.state.in_(states), site)
    return ((member, state) for _, member, state in placed)


def records(connection: Connection, number: int, members: Collection[int]) -> list[Job]:
    found = connection.scalars(_RECORDS, {"number": number, "members": members})
    return [decode(record, type=Job) for record in found]


def _placed(
    connection: Connection, wanted: ColumnElement[bool], site: str | None
) -> Iterator[tuple[int, int, State]]:
    query: Select[tuple[int, int, str, str]]
    query = select(jobs.c.number, jobs.c.member, jobs.c.state, jobs.c.record if site else null())
    query = query.where(wanted).order_by(jobs.c.number, jobs.c.member)
    if site:
        # A record that never mentions the site need not be decoded.
        mention = '"site":' + msgspec.json.encode(site).decode().removesuffix('"')
        query = query.where(jobs.c.state.not_in(AT_GATEWAY), jobs.c.record.contains(mention, autoescape=True))
    with connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)) as rows:
        for number, member, state, record in rows:
            if not site or site_name_of(decode(record, type=_Attempts).attempts[-1].site) == site:
                yield number, member, State(state)
