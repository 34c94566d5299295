"""Which submissions, or which of their parts, wait in which shape queue."""

from collections.abc import Callable, Collection

from broker.engine.state.parts import Part, Parts, ready_counts, unplaced_at_gateway
from broker.engine.state.shape_queue import NONE, LiveSubmission, ShapeQueue
from broker.model.amendments import Amendment
from broker.model.records import Job
from broker.model.resources import Shape


class QueueMembership:
    def __init__(self, make_queue: Callable[[Shape], ShapeQueue]) -> None:
        self.shape_queues: dict[Shape, ShapeQueue] = {}
        self.parts: dict[int, Parts] = {}  # by number, for the submissions that have amended jobs
        self._make_queue = make_queue

    def join(self, shape: Shape) -> ShapeQueue:
        if not (shape_queue := self.shape_queues.get(shape)):
            shape_queue = self.shape_queues[shape] = self._make_queue(shape)
        shape_queue.submission_count += 1
        return shape_queue

    def remove(self, live: LiveSubmission) -> None:
        self._leave(live.shape_queue)
        self.parts.pop(live.submission.number, None)

    def refresh(self, live: LiveSubmission, now: float) -> None:
        """Tell the shape queues how many of the submission's jobs are ready."""
        if not live.submission.amendments and live.submission.number not in self.parts:
            live.shape_queue.set_ready(live, live.ready_count(now))
            return
        parts, unplaced = self._split(live), unplaced_at_gateway(live)
        for amendment in {**parts, **unplaced}:
            part = self._part(live, amendment)
            part.unplaced_indices = unplaced.get(amendment, NONE)
            if not part.jobs and not part.unplaced_indices:
                part.shape_queue.set_ready(parts.pop(amendment), 0)
                self._leave(part.shape_queue)
        for part, count in ready_counts(live, parts, now):
            part.shape_queue.set_ready(part, count)

    def index(self, live: LiveSubmission, job: Job, change: int) -> None:
        if job.amendment or job.id.number in self.parts:
            self._part(live, job.amendment).index(job, change)
        live.index(job, change)

    def parts_of(self, live: LiveSubmission) -> Collection[LiveSubmission]:
        """Return what stands for the submission in the shape queues."""
        parts = self.parts.get(live.submission.number)
        return parts.values() if parts else [live]

    def part_of(self, live: LiveSubmission, member: int | None) -> LiveSubmission:
        """Return the part that has this job. For a whole array, that is the part whose jobs go next."""
        if not (parts := self.parts.get(live.submission.number)):
            return live
        if member is None and live.submission.spec.array:
            return min(parts.values(), key=lambda part: (part not in part.shape_queue.ready, part.turn))
        job = live.jobs.get(index := member or 0)
        return parts.get(job.amendment if job else live.submission.amendment_of(index), live)

    def _leave(self, shape_queue: ShapeQueue) -> None:
        shape_queue.submission_count -= 1
        if not shape_queue.submission_count:
            del self.shape_queues[shape_queue.shape]

    def _split(self, live: LiveSubmission) -> Parts:
        """From now on, parts stand for the submission in the shape queues."""
        if (number := live.submission.number) not in self.parts:
            self.parts[number] = {}
            live.shape_queue.set_ready(live, 0)
            for job in live.jobs.values():
                self._part(live, job.amendment).index(job, 1)
        return self.parts[number]

    def _part(self, live: LiveSubmission, amendment: Amendment) -> Part:
        if amendment not in (parts := self._split(live)):
            spec = amendment.applied_to(live.submission.spec)
            shape_queue = self.join(spec.shape(live.submission.owner))
            shape_queue.latest_spec = spec
            parts[amendment] = Part(
                live.submission, shape_queue, match=live.match, whole=live, siblings=parts, amended_spec=spec
            )
        return parts[amendment]
