"""Once some jobs of a submission have been amended, its jobs wait in parts, one for each amendment."""

from collections.abc import Iterator
from dataclasses import dataclass

from broker.engine.state.shape_queue import NONE, LiveSubmission
from broker.model.amendments import Amendment
from broker.model.indices import Indices
from broker.model.spec import JobSpec
from broker.model.states import AT_GATEWAY


@dataclass(eq=False, kw_only=True)
class Part(LiveSubmission):
    """The jobs of a submission that ask for the same. In a shape queue, a part stands for its submission."""

    whole: LiveSubmission
    siblings: "Parts"
    amended_spec: JobSpec
    unplaced_indices: Indices = NONE

    @property
    def spec(self) -> JobSpec:
        return self.amended_spec

    def unblocked(self) -> Indices:
        return self.unplaced_indices & self.whole.unblocked()

    def ready_count(self, now: float) -> int:
        return next(count for part, count in ready_counts(self.whole, self.siblings, now) if part is self)


Parts = dict[Amendment, Part]


def ready_counts(whole: LiveSubmission, parts: Parts, now: float) -> Iterator[tuple[Part, int]]:
    """Share out what an array's throttle allows, so that sending one part's jobs leaves the others ready."""
    left = whole.ready_count(now)
    for part in sorted(parts.values(), key=lambda part: part.turn):
        count = min(len(part.returned) + len(part.unblocked()), left) if left > 0 else 0
        left -= count
        yield part, count


def unplaced_at_gateway(whole: LiveSubmission) -> dict[Amendment, Indices]:
    """Return the waiting and held jobs that have no record, by their amendment."""
    indices = NONE
    for state in AT_GATEWAY:
        indices |= whole.unplaced(state)
    return whole.submission.by_amendment(indices)
