"""Read one page of a search from the store."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from sqlalchemy import Connection

from broker.daemon.views.search.criteria import Criteria
from broker.daemon.views.search.tally import Tally
from broker.model.errors import InvalidError
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Submission
from broker.model.states import State
from broker.store import queries, search
from broker.store.queries import Found

PAGE_ROWS = 50
SAMPLE_PER_PAGE = 1500  # The arrays of a page have this many of their jobs read, in all.
SAMPLE_PER_ARRAY = 150


class Entry(NamedTuple):
    """An entry is one job or a whole array. Of an array's records, it has only those of its sample."""

    found: Found
    sample: list[int]


class Page(NamedTuple):
    entries: list[Entry]
    next: int | None
    array: Entry | None = None


def of_submissions(connection: Connection, tally: Tally, states: Collection[State], start: int | None) -> Page:
    numbers = tally.newest(states, start)
    shown = list(islice(numbers, PAGE_ROWS))
    known = queries.by_number(connection, shown)
    ids = [_only_match(tally.criteria, known[number]) for number in shown if number in known]
    return Page(_entries(connection, ids, known), next(numbers, None))


def of_array(
    connection: Connection, criteria: Criteria, number: int, states: Collection[State], start: int | None
) -> Page:
    submission = queries.by_number(connection, [number])[number]
    if not submission.spec.array:
        raise InvalidError(f"job {number} is not an array; search for its id instead")
    indices = (index for index, _ in criteria.members(connection, submission, states, start or 0))
    ids = [submission.job_id(index) for index in islice(indices, PAGE_ROWS)]
    array, *members = _entries(connection, [JobId(number), *ids], {number: submission})
    return Page(members, next(indices, None), array)


def _only_match(criteria: Criteria, submission: Submission) -> JobId:
    """A search that names just one job of an array shows that job instead of the array."""
    named = criteria.indices(submission)
    is_narrowed = len(named) == 1 and named != submission.indices
    return JobId(submission.number, next(iter(named)) if is_narrowed else None)


def _entries(connection: Connection, ids: list[JobId], known: dict[int, Submission]) -> list[Entry]:
    arrays = {each for each in ids if each.member is None and known[each.number].spec.array}
    entries = []
    for each in ids:
        submission, sample = known[each.number], [each.member or 0]
        if each in arrays:
            sample = list(_spread(submission.indices, min(SAMPLE_PER_ARRAY, SAMPLE_PER_PAGE // len(arrays))))
        entries.append(Entry(Found(each, submission, search.records(connection, each.number, sample)), sample))
    return entries


def _spread(indices: Indices, size: int) -> Iterator[int]:
    """Yield at most `size` of the indices, at even distances."""
    step, offset = -(-len(indices) // size), 0
    for first, last in indices.runs:
        yield from range(first + offset, last + 1, step)
        offset = (offset - (last + 1 - first)) % step
