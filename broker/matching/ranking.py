"""Choose among the queues that fit, and share a batch of jobs out over the sites."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from broker.matching.feasibility import Candidate
from broker.matching.policies import Policy, Prospect
from broker.model.resources import Shape

Order = tuple[bool, float, float, float, float]


class Offer(Struct, frozen=True):
    """What one queue would do for a shape at this moment."""

    site: str
    candidate: Candidate
    capacity: int
    startable: int  # See Supply.startable.
    room: int  # jobs that we are willing to send
    prospect: Prospect
    policy: Policy

    def order(self, prospect: Prospect) -> Order:
        """Return a sort key, best first. A job with `--rank` takes the best ranked queue that has room."""
        rank = self.candidate.rank
        is_full, score = rank is not None and not prospect.starts_at_once, self.policy.score(prospect)
        return is_full, -(rank or 0), sum(score.values()), prospect.wait_s, prospect.load

    def order_in_site(self, was_left: bool) -> tuple[float, ...]:
        return *self.order(self.prospect)[:4], was_left, not self.candidate.queue.is_default, -self.capacity


def usual_queues(shape: Shape, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return those of one site's queues that a considerate person would use for this shape.

    A job with no time limit would be cut short in a debug queue, and a job with no GPUs would block machines
    that have them.
    """
    if shape.needs.rank:
        return list(candidates)
    resources = shape.resources
    usual = [
        each
        for each in candidates
        if each.queue.is_default or resources.gpus_per_node or _has_machine_without_gpus(each)
    ]
    usual = usual or list(candidates)
    if resources.walltime_s is None:
        return [each for each in usual if each.queue.is_default and not each.obstacle] or usual
    return usual


def _has_machine_without_gpus(candidate: Candidate) -> bool:
    return not all(machine.gpus for machine in candidate.machines.kinds)


def in_turn(offers: Sequence[Offer]) -> Iterator[tuple[int, Prospect]]:
    """For one job after another, yield the index of the best offer, with the earlier jobs counted.

    The offers come best first, so each is weighed only once the one before it has had a job.
    """
    unweighed = (
        (each.order(each.prospect), at, 0, each.prospect) for at, each in enumerate(offers) if each.room > 0
    )
    heap = list(islice(unweighed, 1))
    turn = max((offer.prospect.last_turn for offer in offers), default=0)
    while heap:
        _, at, taken, prospect = heapq.heappop(heap)
        yield at, prospect
        if not taken and (following := next(unweighed, None)):
            heapq.heappush(heap, following)
        if (taken := taken + 1) < offers[at].room:
            prospect = prospect._replace(
                startable=prospect.startable - 1, gaps=max(prospect.gaps - 1, 0), last_turn=turn + taken
            )
            heapq.heappush(heap, (offers[at].order(prospect), at, taken, prospect))


def share_out(offers: Sequence[Offer], jobs: int) -> list[tuple[Offer, int]]:
    taken = Counter(at for at, _ in islice(in_turn(offers), jobs))
    return [(offers[at], count) for at, count in taken.items()]
