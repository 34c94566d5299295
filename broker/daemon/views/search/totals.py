"""Keep count of a user's jobs by state, so that asking again reads only what has changed."""

import asyncio
from collections import Counter

from sqlalchemy import Connection

from broker.model.states import State
from broker.store import commit, queries, search
from broker.store.store import Store

BLOCK_SIZE = 256  # Submissions are counted in blocks of this many consecutive numbers.


class Totals:
    def __init__(self, owner: str | None) -> None:
        """Without an owner, everybody's jobs are counted."""
        self._owner = owner
        self._blocks: dict[int, Counter[State]] = {}
        self._outdated: set[int] = set()
        self._seq: int | None = None  # The log has been read up to this entry.
        self._turn = asyncio.Lock()

    async def current(self, store: Store) -> Counter[State]:
        """A call that is cancelled leaves what it has counted to the next one."""
        async with self._turn:
            self._seq, changed = await store.read(_changed_blocks, self._seq)
            self._outdated |= changed
            for block in sorted(self._outdated):
                numbers = range(block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE)
                self._blocks[block] = await store.read(search.counts, numbers, self._owner)
                self._outdated.remove(block)
            totals: Counter[State] = Counter()
            for counts in self._blocks.values():
                totals.update(counts)
            return totals


def _changed_blocks(connection: Connection, seq: int | None) -> tuple[int, set[int]]:
    last_seq = queries.last_seq(connection)
    if seq is None:
        return last_seq, set(range(commit.next_number(connection) // BLOCK_SIZE + 1))
    return last_seq, {number // BLOCK_SIZE for number in search.changed_since(connection, seq)}
