"""Choose among the queues that fit, and share a batch of jobs out over the sites."""

import heapq
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from broker.matching.estimates import expected_wait
from broker.matching.feasibility import Candidate
from broker.model.resources import Shape


class Offer(Struct, frozen=True):
    """What one queue would do for a shape at this moment."""

    site: str
    candidate: Candidate
    capacity: int
    startable: int  # see Supply.startable
    room: int  # jobs that we are willing to send

    def wait_s(self, taken: int = 0) -> float:
        return expected_wait(self.startable - taken, self.capacity)

    def order(self, taken: int = 0) -> tuple[bool, float, float, float]:
        """Lower is better: starting at once, then the job's own rank, the wait, and the emptier queue."""
        wait = self.wait_s(taken)
        return wait > 0, -(self.candidate.rank or 0), wait, (taken - self.startable) / self.capacity


def customary(shape: Shape, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Of one site's queues, those that a considerate person would use for this shape.

    A job with no time limit would be cut short by a debug queue, and one with no GPUs would block them.
    """
    if shape.needs.rank:
        return list(candidates)
    resources = shape.resources
    usual = [
        each for each in candidates if each.queue.is_default or resources.gpus_per_node or _has_plain(each)
    ]
    usual = usual or list(candidates)
    if resources.walltime_s is None:
        return [each for each in usual if each.queue.is_default and not each.obstacle] or usual
    return usual


def _has_plain(candidate: Candidate) -> bool:
    return not all(machine.gpus for machine in candidate.machines)


def best_of_site(offers: Sequence[Offer]) -> Offer:
    """A site's queues share machines, so only one of them takes part in a round."""
    return min(
        offers, key=lambda offer: (offer.order()[:3], not offer.candidate.queue.is_default, -offer.capacity)
    )


def share_out(offers: Sequence[Offer], jobs: int) -> list[tuple[Offer, int]]:
    """Give each job to the offer that is best once the jobs before it are counted."""
    taken: Counter[int] = Counter()
    heap = [(offer.order(), at) for at, offer in enumerate(offers) if offer.room > 0]
    heapq.heapify(heap)
    while heap and jobs:
        _, at = heapq.heappop(heap)
        taken[at] += 1
        jobs -= 1
        if taken[at] < offers[at].room:
            heapq.heappush(heap, (offers[at].order(taken[at]), at))
    return [(offers[at], count) for at, count in taken.items()]
