"""Read from the store what the timelines of a page need, which is little however large its arrays are."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Job, Submission
from broker.store import queries, selection

SAMPLE_PER_PAGE = 1500  # The arrays of a page have this many of their jobs read, in all.
SAMPLE_PER_ARRAY = 150


class Entry(NamedTuple):
    """An entry is one job or a whole array."""

    id: JobId
    submission: Submission
    sample: dict[int, Job | None]  # These are by index. A job that was never placed has no record.


def entries(connection: Connection, ids: Sequence[JobId]) -> list[Entry]:
    known = queries.by_number(connection, {each.number for each in ids})
    samples = {each: [each.member or 0] for each in ids if each.number in known}
    arrays = [each for each in samples if each.member is None and known[each.number].spec.array]
    for each in arrays:
        size = min(SAMPLE_PER_ARRAY, SAMPLE_PER_PAGE // len(arrays))
        samples[each] = list(_spread(known[each.number].indices, size))
    wanted: dict[int, list[int]] = {}
    for each, sample in samples.items():
        wanted.setdefault(each.number, []).extend(sample)
    records = selection.records(connection, wanted)

    def entry(id: JobId) -> Entry:
        submission = known[id.number]
        return Entry(id, submission, {index: records.get(submission.job_id(index)) for index in samples[id]})

    return list(map(entry, samples))


def _spread(indices: Indices, size: int) -> Iterator[int]:
    """Yield at most `size` of the indices, at even distances."""
    step, offset = -(-len(indices) // size), 0
    for first, last in indices.runs:
        yield from range(first + offset, last + 1, step)
        offset = (offset - (last + 1 - first)) % step
