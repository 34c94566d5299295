"""Give the range of times in which a job is likely to start."""

from collections.abc import Sequence

from broker.engine.placement import offers, priority
from broker.engine.state.shape_queue import LiveSubmission
from broker.engine.state.world import World
from broker.model.ids import JobId
from broker.model.records import Job, Role
from broker.model.states import ON_THE_WAY
from broker.model.views import Ahead, ExpectedStart

FEWEST_SAMPLES = 8
TAIL = 0.1  # A range leaves out this share of the past waits at each end.
GUESS_FACTOR = 20  # Without enough past waits, a range ends at this multiple of an estimate.
LAUNCH_S = 60  # Slurm and others may take a scheduling cycle to start a job for which they have room.


def expected_start(
    world: World, live: LiveSubmission, job_id: JobId, ahead: Ahead | None
) -> ExpectedStart | None:
    """Return None for a job that is neither queued nor ready, or whose start depends on more than load."""
    if live.submission.spec.array and job_id.member is None:
        return None  # An array's jobs start at many times.
    job = live.jobs.get(job_id.member or 0)
    if job and job.state in ON_THE_WAY:
        return _at_site(world, live, job)
    return _at_gateway(world, live, ahead.own + ahead.others) if ahead else None


def _at_site(world: World, live: LiveSubmission, job: Job) -> ExpectedStart | None:
    attempt, allocation = job.attempt, world.allocation_of(job)
    if allocation.role is Role.BUNDLE or job.wish or world.sites[attempt.site].obstacle():
        return None
    verdicts = live.match.verdicts if live.match else []
    verdict = next((each for each in verdicts if each.site == attempt.site), None)
    waited_s, transfer_s = world.now - attempt.placed_at, (verdict and verdict.transfer_s) or 0
    if verdict and verdict.fit == "now" and waited_s < transfer_s + LAUNCH_S / 2 and allocation.tasks == 1:
        return ExpectedStart(0, 2 * transfer_s + LAUNCH_S, 0)
    past = world.history.starts(attempt.site, allocation.layout.cpus)
    return _after_waiting(past, waited_s, (verdict and verdict.expected_wait_s) or 0)


def _at_gateway(world: World, live: LiveSubmission, jobs_ahead: int) -> ExpectedStart | None:
    """The jobs ahead are taken to be of the same shape, and to have the sites to themselves at best."""
    shape_queue = live.shape_queue
    ranked, _ = offers.gather(world, shape_queue)
    if not ranked or shape_queue.shape.needs.pack or priority.cap_reason(world, shape_queue):
        return None
    best = ranked[0]
    line_s = jobs_ahead / sum(offer.capacity for offer in ranked) * shape_queue.run_s
    past = world.history.starts(best.site, best.candidate.layout.cpus)
    there = _after_waiting(past, 0, max(best.prospect.wait_s, best.prospect.transfer_s))
    return ExpectedStart(there.least_s + line_s / 2, 2 * (there.most_s + line_s), there.samples)


def _after_waiting(past: Sequence[float], waited_s: float, estimate_s: float) -> ExpectedStart:
    """Only the jobs that waited for even longer tell how much is left."""
    longer = sorted(each - waited_s for each in past if each > waited_s)
    if len(longer) < FEWEST_SAMPLES:
        scale_s = max(estimate_s, waited_s, LAUNCH_S)
        return ExpectedStart(0, max([scale_s * GUESS_FACTOR, *longer]), 0)
    left_out = max(int(TAIL * (len(longer) + 1)) - 1, 0)
    return ExpectedStart(longer[left_out], longer[-1 - left_out], len(longer))
