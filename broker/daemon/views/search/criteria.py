"""Decide which jobs match a search."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import repeat

from sqlalchemy import Connection

from broker.model.errors import NotFoundError
from broker.model.ids import JobId
from broker.model.indices import MAX_INDEX, Indices
from broker.model.placeholders import fill_in
from broker.model.records import Submission
from broker.model.spec import JobSpec
from broker.model.states import State
from broker.staging.redaction import secret_columns, without_columns
from broker.staging.urls import without_password
from broker.store import queries, search


class Criteria:
    """A job matches if `text` is its id, or if each word of `text` is in its name or its labels.

    Names are compared as they are shown, so a search cannot be used to guess a hidden password.
    """

    def __init__(self, owner: str | None, text: str, site: str | None) -> None:
        self._owner, self._words, self._site = owner, text.casefold().split(), site
        self._named: dict[int, Indices] = {}  # Each job of these arrays has a name of its own.
        self._id = None
        with suppress(NotFoundError):
            self._id = JobId.parse(text)

    def counts(self, connection: Connection, numbers: range) -> Iterator[tuple[int, dict[State, int]]]:
        """Yield the number of each submission that has matching jobs, and how many it has in each state."""
        at_site = search.counts_at(connection, numbers, self._site) if self._site else None
        summaries = search.summaries(connection, numbers, self._owner, named=bool(self._words))
        for number, all_counts, naming in summaries:
            title = JobSpec(naming.command, name=naming.name).title
            if self._is_named(number, title, naming.labels):
                counts = all_counts if at_site is None else at_site.get(number, {})
            elif "{" in title or (self._id and self._id.number == number):
                submission = queries.by_number(connection, [number])[number]
                counts = Counter(state for _, state in self.members(connection, submission))
            else:
                continue
            if counts:
                yield number, counts

    def members(
        self, connection: Connection, submission: Submission, states: Collection[State] = tuple(State), start: int = 0
    ) -> Iterator[tuple[int, State]]:
        """Yield the index and state of a submission's matching jobs, in order from the index `start`."""
        if not (named := self.indices(submission) & Indices(((start, MAX_INDEX),))):
            return iter(())
        span = range(named.runs[0][0], named.runs[-1][1] + 1)
        placed = search.placed_members(connection, submission.number, span, states, self._site)
        unplaced = [
            zip(indices & named, repeat(each))
            for each, indices in submission.unplaced.items()
            if each in states and not self._site
        ]
        return heapq.merge((job for job in placed if job[0] in named), *unplaced)

    def indices(self, submission: Submission) -> Indices:
        """Return the indices of the jobs that match the text, wherever they are."""
        number, spec = submission.number, submission.spec
        if self._is_named(number, spec.title, spec.labels):
            return submission.indices
        if self._id and self._id.number == number and self._id.member is not None and spec.array:
            return submission.indices & Indices.of([self._id.member])
        if "{" not in spec.title:
            return Indices()
        if number not in self._named:
            spec = without_columns(spec, secret_columns(spec))
            self._named[number] = Indices.of(
                index
                for index in submission.indices
                if self._has_words(fill_in(spec.title, spec, submission.job_id(index)), spec.labels)
            )
        return self._named[number]

    def _is_named(self, number: int, title: str, labels: dict[str, str]) -> bool:
        return not self._words or self._id == (number, None) or self._has_words(title, labels)

    def _has_words(self, title: str, labels: dict[str, str]) -> bool:
        text = " ".join((without_password(title), *map("=".join, labels.items()))).casefold()
        return all(word in text for word in self._words)
