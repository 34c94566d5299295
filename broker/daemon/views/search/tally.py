"""Keep count of the jobs that match a search, so that asking again reads only what has changed."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import Connection

from broker.daemon.views.search.criteria import Criteria
from broker.model.indices import Indices
from broker.model.states import State
from broker.store import commit, queries, search

BLOCK_SIZE = 256  # Submissions are counted in blocks of this many consecutive numbers.
KEPT_SEARCHES = 8  # Each user's latest searches keep their tallies.


class _Block(NamedTuple):
    jobs: Counter[State]
    numbers: dict[State, Indices]  # These submissions have a match in that state.


class Tally:
    def __init__(self, criteria: Criteria) -> None:
        self.criteria = criteria
        self._blocks: dict[int, _Block] = {}
        self._seq: int | None = None  # The blocks are true as of this entry of the log.

    def update(self, connection: Connection) -> None:
        if self._seq is None:
            outdated = set(range(commit.next_number(connection) // BLOCK_SIZE + 1))
        else:
            outdated = {number // BLOCK_SIZE for number in search.changed_since(connection, self._seq)}
        self._blocks = self._blocks | {block: self._count(connection, block) for block in outdated}
        self._seq = queries.last_seq(connection)

    def totals(self) -> Counter[State]:
        totals: Counter[State] = Counter()
        for block in self._blocks.values():
            totals.update(block.jobs)
        return totals

    def newest(self, states: Collection[State], start: int | None) -> Iterator[int]:
        """Yield the numbers of the submissions that have a match, from `start` downwards."""
        for block in sorted(self._blocks, reverse=True):
            if start is None or block <= start // BLOCK_SIZE:
                numbers = {each for state in states for each in self._blocks[block].numbers.get(state, ())}
                yield from sorted((each for each in numbers if start is None or each <= start), reverse=True)

    def _count(self, connection: Connection, block: int) -> _Block:
        jobs: Counter[State] = Counter()
        numbers: defaultdict[State, list[int]] = defaultdict(list)
        first = block * BLOCK_SIZE
        for number, counts in self.criteria.counts(connection, range(first, first + BLOCK_SIZE)):
            for state, count in counts.items():
                jobs[state] += count
                numbers[state].append(number)
        return _Block(jobs, {state: Indices.of(each) for state, each in numbers.items()})


class Searches:
    """These are one user's latest searches. They take turns, so they use one of the store's readers."""

    def __init__(self, owner: str | None) -> None:
        self.turn = asyncio.Lock()
        self.tally = lru_cache(KEPT_SEARCHES)(lambda text, site: Tally(Criteria(owner, text, site)))
