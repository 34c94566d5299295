"""Take an attempt back. A job leaves a site unstarted only if its ticket is ours, or was never submitted."""

from broker.engine.lifecycle import pilots
from broker.engine.state.shape_queue import LiveSubmission
from broker.engine.state.world import World, rival_at
from broker.model.actions import StopUpload
from broker.model.evidence import Place
from broker.model.records import Allocation, Attempt, Ending, Gate, Job, Role, Stage, Wish
from broker.model.states import AT_GATEWAY, Cause, Health, State


def take_back(world: World, job: Job, state: State, ending: Ending) -> None:
    """Make the job `state`: now if it is at the gateway, or else once it is safe to do so."""
    if job.state in AT_GATEWAY:
        apply_ending(world, job, state, ending)
        return
    job.wish = Wish(state, ending, world.now)
    allocation = world.allocation_of(job)
    if allocation.stage is Stage.UPLOADING:
        world.actions.append(StopUpload(allocation.site, allocation.token))
        abandon_upload(world, allocation, "its upload was stopped for another job's sake")
        return
    if job.attempt.started_at is None:
        job.attempt.recall_name = job.attempt.recall_name or world.random_name()
        job.reason = f"being taken back from {allocation.site}: {ending.reason}"
    world.save_job(job)


def abandon_upload(world: World, allocation: Allocation, reason: str) -> None:
    """Give up an upload. It is never repeated, so the next try gets another token."""
    allocation.stage = Stage.ABANDONED
    drop_pilots_and_rivals(world, allocation)
    allocation.unwanted.clear()
    for job in list(world.sites[allocation.site].jobs[allocation.token].values()):
        _leave_unstarted(world, job, reason)
    world.save_allocation(allocation)


def drop_pilots_and_rivals(world: World, allocation: Allocation) -> None:
    """Give up an allocation's pilots and rivals. They need no recall, because no job is theirs yet."""
    site = world.sites[allocation.site]
    for place, job in [each for each in site.rivals.items() if each[0].token == allocation.token]:
        world.drop_rival(job, rival_at(job, place))
    pilots.retire(world, allocation, allocation.pilots, cancel=True)


def choose_standby(world: World, job: Job, place: Place) -> None:
    """Recall a job whose standby has got its CPUs. The standby's ticket stays held until that succeeds."""
    standby = rival_at(job, place)
    if job.restored or world.sites[job.attempt.site].health is not Health.UP:
        world.drop_rival(job, standby)  # Its CPUs would stand idle in vain.
    else:
        standby.gate = Gate.CHOSEN
        take_back(world, job, State.WAITING, Ending(Cause.TAKEN_BACK, f"{standby.site} could start it first"))


def _hand_over(world: World, job: Job, standby: Attempt, ending: Ending) -> None:
    first, job.wish = job.attempt, None
    first.ending, first.ended_at = ending, world.now
    world.choose_winner(job, standby.place)
    job.attempts.insert(-1, first)


def complete_recall(world: World, job: Job) -> None:
    """Let the job leave its site. We have renamed its ticket, so the attempt can never start."""
    allocation = world.allocation_of(job)
    submitted = job.attempt.native_id or allocation.stage is Stage.UPLOADED or allocation.doubts
    if submitted and allocation.role is not Role.BUNDLE:
        world.cancel_task(job)
    standby, wish = next((each for each in job.rivals if each.gate is Gate.CHOSEN), None), job.wish
    if standby and wish and wish.state is State.WAITING and not job.restored and job.pending is None:
        _hand_over(world, job, standby, wish.ending)
    else:
        _leave_unstarted(world, job, "it was taken back")


def _leave_unstarted(world: World, job: Job, reason: str) -> None:
    attempt, wish = job.attempt, job.wish
    job.wish = None
    if wish:
        attempt.ending, attempt.ended_at = wish.ending, world.now
        # A cancel at the site is not a wish that kills, since a spare allocation may yet start the job.
        state = State.CANCELLED if wish.ending.cause is Cause.CANCELLED else wish.state
        apply_ending(world, job, state, wish.ending)
    else:
        world.transition(job, State.WAITING, reason)
    if not attempt.native_id:
        job.attempts.pop()  # No scheduler ever had this attempt.


def apply_ending(world: World, job: Job, state: State, ending: Ending) -> None:
    job.cause = ending.cause if state.is_final else None
    world.transition(job, state, ending.reason)


def fail_ready_jobs(world: World, live: LiveSubmission, ending: Ending) -> None:
    """Fail the jobs of a submission that are ready, because no site will take them."""
    for job in list(live.returned.values()):
        apply_ending(world, job, State.FAILED, ending)
    whole = world.submissions[live.submission.number]
    world.transition_unplaced(whole, live.unblocked(), State.WAITING, State.FAILED, ending)
