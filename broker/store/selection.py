"""The queries behind selections and listings. Each is short, however many jobs the store holds."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.json import decode
from sqlalchemy import ColumnElement, Connection, and_, exists, func, literal_column, or_, select, union_all

from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Job, Submission
from broker.model.selection import Selection
from broker.model.states import State
from broker.store import queries
from broker.store.search_terms import matching
from broker.store.tables import jobs, search_terms, submissions

FEW = 2000  # Up to this many hits of a search are fetched at once. More are met while walking the store.
_ALTERNATIVES = 200  # SQLite limits the depth of an expression.

Condition = ColumnElement[bool]


class _Search(NamedTuple):
    kind: str
    terms: Callable[[Condition], Condition]  # This takes the condition on the kind.
    includes_live: bool = False


class Summary(NamedTuple):
    """This is what the one row of an array needs. `found` has only the first record of each state."""

    found: queries.Found
    sites: set[str]
    started_at: float | None


def conditions(
    connection: Connection, selection: Selection, owners: Collection[str], before: int | None = None
) -> list[Condition]:
    """Return conditions that all submissions with a selected job meet, and few others."""
    is_live = submissions.c.live.is_(True)
    live_only = not any(state.is_final for state in selection.states)
    found: list[Condition] = [is_live] if live_only else []
    found += [submissions.c.number < before] if before else []
    hits: set[int] | None = None
    for search in _searches(selection):
        if search.includes_live and live_only:
            continue
        parts = [select(search_terms.c.number).where(search.terms(search_terms.c.kind == search.kind))]
        parts += [select(submissions.c.number).where(is_live)] * search.includes_live
        numbers = connection.scalars(union_all(*parts).limit(FEW + 1)).all()
        if len(numbers) <= FEW:
            hits = set(numbers) if hits is None else hits.intersection(numbers)
        else:
            # The empty string keeps the database from using the index on texts for each submission.
            terms = search.terms(search_terms.c.kind.concat(literal_column("''")) == search.kind)
            has_term = exists().where(search_terms.c.number == submissions.c.number, terms)
            found.append(or_(is_live, has_term) if search.includes_live else has_term)
    if hits is not None:
        found.append(submissions.c.number.in_(sorted(hits)))
    if owners:
        uses_index = hits is None and not live_only and len(owners) == 1
        found.append((submissions.c.owner if uses_index else queries.owner_as_filter).in_(owners))
    return found


def _searches(selection: Selection) -> Iterator[_Search]:
    def like_any(patterns: Sequence[str], kind: Condition) -> Condition:
        return or_(*(matching(kind, each) for each in patterns))

    def among(texts: Collection[str], kind: Condition) -> Condition:
        return and_(kind, search_terms.c.is_whole.is_(True), search_terms.c.text.in_(texts))

    if selection.name:
        yield _Search("name", partial(like_any, selection.name))
    for choices in selection.label_choices.values():
        yield _Search("label", partial(like_any, [each if "=" in each else f"{each}=*" for each in choices]))
    if selection.site:
        yield _Search("site", partial(among, selection.site), includes_live=True)
    if State.DONE not in selection.states:
        yield _Search("state", partial(among, sorted(selection.states)), includes_live=True)


def next_numbers(
    connection: Connection, wanted: Sequence[Condition], last: int | None, limit: int, *, newest_first: bool
) -> list[int]:
    """Return the next submissions that meet the conditions, going on from the number `last`."""
    number = submissions.c.number
    query = select(number).where(*wanted).order_by(number.desc() if newest_first else number).limit(limit)
    if last is not None:
        query = query.where(number < last if newest_first else number > last)
    return list(connection.scalars(query))


def members(
    connection: Connection, numbers: Collection[int], selection: Selection
) -> list[tuple[Submission, Indices]]:
    """Return each submission with the indices of its jobs that have a selected state, site and cause."""
    known, states = queries.by_number(connection, numbers), selection.states
    whole = {
        number
        for number, each in known.items()
        if not (selection.site or selection.cause) and states.issuperset(each.counts)
    }
    mixed = {number for number in known.keys() - whole if not states.isdisjoint(known[number].counts)}
    placed = _placed(connection, mixed, selection) if mixed else {}
    found = []
    for number in filter(known.__contains__, numbers):
        submission = known[number]
        if number in whole:
            found.append((submission, submission.indices))
        elif number in mixed:
            found.append((submission, placed.get(number, Indices()) | _unplaced(submission, selection)))
    return found


def _placed(connection: Connection, numbers: Collection[int], selection: Selection) -> dict[int, Indices]:
    # Consecutive indices differ from their rank by the same amount, so the database can join them into runs.
    run = jobs.c.member - func.row_number().over(partition_by=jobs.c.number, order_by=jobs.c.member)
    chosen = select(jobs.c.number, jobs.c.member, run.label("run"))
    chosen = chosen.where(jobs.c.number.in_(numbers), jobs.c.state.in_(sorted(selection.states)))
    for column, values in ((jobs.c.site, selection.site), (jobs.c.cause, selection.cause)):
        chosen = chosen.where(column.in_(values)) if values else chosen
    its = chosen.subquery().c
    query = select(its.number, func.min(its.member), func.max(its.member))
    runs: dict[int, list[tuple[int, int]]] = {}
    for number, first, last in connection.execute(
        query.group_by(its.number, its.run).order_by(its.number, its.run)
    ):
        runs.setdefault(number, []).append((first, last))
    return {number: Indices(tuple(each)) for number, each in runs.items()}


def _unplaced(submission: Submission, selection: Selection) -> Indices:
    found = Indices()
    for state in () if selection.site else selection.states & submission.unplaced.keys():
        ending = submission.endings.get(state)
        if not selection.cause or (ending and ending.cause in selection.cause):
            found |= submission.unplaced[state]
    return found


def records(connection: Connection, wanted: Mapping[int, Sequence[int]]) -> dict[JobId, Job]:
    """`wanted` has the indices for each submission. Jobs that were never placed have no record."""
    single = [number for number, indices in wanted.items() if list(indices) == [0]]
    parts = [and_(jobs.c.number.in_(single), jobs.c.member == 0)] if single else []
    for number in wanted.keys() - set(single):
        parts.append(and_(jobs.c.number == number, jobs.c.member.in_(wanted[number])))
    texts = [
        text
        for at in range(0, len(parts), _ALTERNATIVES)
        for text in connection.scalars(select(jobs.c.record).where(or_(*parts[at : at + _ALTERNATIVES])))
    ]
    return {job.id: job for job in (decode(text, type=Job) for text in texts)}


def summaries(connection: Connection, numbers: Collection[int]) -> dict[int, Summary]:
    known = queries.by_number(connection, numbers)
    keys = (jobs.c.number, jobs.c.state, jobs.c.site)
    groups = select(*keys, func.min(jobs.c.member), func.min(jobs.c.started_at)).group_by(*keys)
    firsts: dict[int, set[int]] = {}
    sites: dict[int, set[str]] = {number: set() for number in known}
    starts: dict[int, list[float]] = {number: [] for number in known}
    for number, _, site, member, started_at in connection.execute(groups.where(jobs.c.number.in_(known))):
        firsts.setdefault(number, set()).add(member)
        sites[number].update([site] if site else [])
        starts[number] += [started_at] if started_at else []
    examples: dict[int, list[Job]] = {number: [] for number in known}
    for job_id, job in sorted(records(connection, {n: sorted(its) for n, its in firsts.items()}).items()):
        examples[job_id.number].append(job)
    return {
        number: Summary(
            queries.Found(JobId(number), each, examples[number]),
            sites[number],
            min(starts[number], default=None),
        )
        for number, each in known.items()
    }


def has_amended_record(connection: Connection, number: int) -> bool:
    """Tell whether any placed job of the submission asks for something else than was submitted."""
    # JSON escapes the quotes within a text, so only the field itself can match.
    is_amended = jobs.c.record.contains('"amendment":{"')
    return bool(connection.scalar(select(exists().where(jobs.c.number == number, is_amended))))
