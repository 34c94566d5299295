"""The API answers a search of the jobs with these types. Their times are seconds since the epoch."""

from typing import NamedTuple

from msgspec import Struct

from broker.model.states import State


class Span(NamedTuple):
    """A job spent this time in one phase. A run is named for its outcome, or `leg` if it was continued."""

    phase: str  # This is a state, or `leg`.
    start: float
    end: float | None  # A span that is still going on has None.


class Row(Struct, kw_only=True):
    """A row sums up one job or a whole array, in a size that does not depend on the array's."""

    id: str
    name: str
    owner: str
    labels: dict[str, str]
    state: State
    reason: str | None
    place: str  # A job has its site and queue here, and an array has its sites.
    timelines: list[list[Span]]  # An array has those of a sample of its jobs.
    counts: dict[State, int] | None = None  # Only an array has counts.
    pending: str | None = None  # This job of the row has yet to start, so `why` can explain it.
    ran_s: float | None = None  # This is the sum of the job's legs, by its own clock once they have ended.
    legs: int = 0  # This many attempts have left a checkpoint.


class SearchResult(Struct, kw_only=True):
    now: float
    totals: dict[State, int]  # These count all the jobs that the caller may see, whatever the search.
    array: Row | None  # The search was within this array.
    rows: list[Row]
    next: int | None  # The next page has this `start`.
