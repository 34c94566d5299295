"""Check the protocol's promises against what really happened at the virtual sites."""

from collections import Counter, defaultdict

from broker.engine.lifecycle.completion import MAX_INTERRUPTIONS
from broker.engine.lifecycle.growth import DEFAULT_RETRIES
from broker.model.states import LIMITS, Cause, State


class Audit:
    def __init__(self):
        self.acknowledged = set()  # the numbers of the submissions that the user was told of
        self.runs = defaultdict(list)  # each job's runs since the user last asked for another
        self.excused_runs = []
        self.cancelled, self.held = set(), set()  # the jobs that the user asked to cancel or hold
        self.cancelled_at_site = set()  # the places that someone at the site cancelled
        self.never_starting = set()  # the shapes that a queue said it can never start
        self.wiped = set()  # the jobs whose directories were removed
        self.abandoned = set()  # the places that were abandoned with their site
        self.forgotten = set()  # the tokens from before a restore
        self.promised = defaultdict(dict)  # by job, the changes that the user was told had been made
        self.changed = set()  # the jobs that the user has asked to change since their last run
        self.restored_below = 0  # the first submission number after the restore

    def is_restored(self, job):
        return job.number < self.restored_below

    def acknowledge(self, number):
        assert number not in self.acknowledged, f"an id was given out twice: {number}"
        self.acknowledged.add(number)

    def allow_another_run(self, job):
        self.excused_runs += self.runs.pop(job, [])

    def abandon(self, places):
        """A user who abandons a site accepts that what runs there may run again."""
        self.abandoned.update(places)
        for runs in self.runs.values():
            runs[:] = [run for run in runs if run.directory.place not in places]

    def forget_request(self, job, change):
        """Until the answer comes, the job may ask for the old figures or the new."""
        self.changed.add(job)
        self.promised[job] = {name: value for name, value in self.promised[job].items() if name not in change}

    def check_request(self, site, run):
        """Check what a starting job has asked of its site, and return whether that has grown."""
        job, place, spec = run.directory.job, run.directory.place, run.directory.spec
        if self.is_restored(job) or self._is_given_up(run.directory):
            return False
        asked, promised = site.allocations[place.token].shape.resources, self.promised[job]
        assert asked == spec.resources, f"a job ran with another's resources: {job}"
        name = site.settings.name
        assert name in promised.get("sites", [name]), f"an update was ignored: {job} ran at {name}"
        if memory := promised.get("memory_per_node"):
            is_kept = asked.memory_per_node >= memory if spec.grow else asked.memory_per_node == memory
            assert is_kept, f"an update was ignored: {job} has {asked}"
        is_changed, last = job in self.changed, self.runs[job][-1] if self.runs[job] else None
        self.changed.discard(job)
        if is_changed or not (spec.grow and last and last.killed_by in LIMITS):
            return False
        before = last.directory.spec.resources
        field = "memory_per_node" if last.killed_by is Cause.MEMORY else "walltime_s"
        assert getattr(before, field) < getattr(asked, field) <= 2 * getattr(before, field), (
            f"a job ran again without growing: {job}"
        )
        return True

    def check_start(self, store, run):
        job, place = run.directory.job, run.directory.place
        assert run.directory.has_inputs, f"a job ran without its inputs: {job}"
        if place in self.abandoned:
            return
        if earlier := self.runs[job]:
            assert _may_follow(run.directory.spec, earlier), f"a job ran twice: {job}"
        earlier.append(run)
        if place.token not in self.forgotten and (record := store.jobs.get(job)):
            stopped = record.state is State.HELD or record.state.is_final
            assert not stopped, f"a job started after it was stopped: {job} is {record.state}"

    def check_end(self, run):
        job = run.directory.job
        if run.killed_by == "the daemon" and not self._is_given_up(run.directory):
            assert job in self.cancelled or run.directory.spec.deadline, f"a job was killed unasked: {job}"

    def _is_given_up(self, directory):
        place = directory.place
        return place in self.abandoned or place.token in self.forgotten or directory.job in self.wiped

    def check_commit(self, changes, delivered):
        for job in changes.jobs.values():
            if job.state is State.DONE:
                run = delivered.get(job.id)
                assert run and run.succeeded, f"a job is done without its outputs: {job.id}"

    def check_held(self, job):
        assert job in self.held, f"a job was held unasked: {job}"

    def check_outcomes(self, store):
        for number in self.acknowledged:
            after_the_backup = number < self.restored_below and number not in store.submissions
            assert number in store.submissions or after_the_backup, f"a job was lost: {number}"
        for number, submission in store.submissions.items():
            states = store.states(number)
            assert len(states) == len(submission.indices), f"a job was lost: one of {number}"
            assert Counter(states.values()) == submission.counts, f"the counts are wrong: {number}"
            for job, state in states.items():
                excused = state is State.DONE or self._has_excuse(store, submission, job, state)
                assert excused, f"a job was lost: {job} is {state} for no reason"

    def _has_excuse(self, store, submission, job, state):
        record, runs = store.jobs.get(job), self.runs[job] + self.excused_runs
        cause = record.cause if record else submission.endings[state].cause
        if job in self.wiped or (state is State.CANCELLED and job in self.cancelled):
            return True
        if cause is Cause.DEADLINE:
            return bool(submission.spec.deadline)
        if record and any(attempt.place in self.abandoned for attempt in record.attempts):
            return True
        if cause is Cause.REFUSED:
            endings = filter(None, (each.ending for each in record.attempts)) if record else ()
            was_dropped = not record or any(each.cause is Cause.DROPPED for each in endings)
            if was_dropped:
                return True
            return record.amendment.applied_to(submission.spec).shape(submission.owner) in self.never_starting
        last = record.attempt.place if record and record.attempts else None
        if state is State.CANCELLED and last in self.cancelled_at_site:
            return True
        return any(run.directory.place == last and run.is_over and run.code != 0 for run in runs)

    def check_nothing_is_left(self, grid):
        """Only orphans may stay in a spool, because daemon/sites/orphans.py removes those later."""
        for name, site in grid.clusters.items():
            left = {place.token for place in site.spool} - site.swept - self.forgotten
            assert not left, f"something was left behind: {left} in the spool of {name}"
            parked = {task.place.token for task in site.live()} - self.forgotten - grid.unawaited_submits
            misled = grid.happened["empty listing"]
            assert misled or not parked, f"something was left behind: {parked} in the queue of {name}"
            kept = grid.engine.world.sites[name]
            remains = (
                kept.load.queued,
                kept.load.running,
                kept.load.states.total(),
                kept.jobs,
                kept.rivals,
                kept.polling.observations,
            )
            assert not any(remains), f"something was left behind: {remains} in the engine, for {name}"


def _may_follow(spec, earlier):
    last = earlier[-1]
    if spec.grow:
        return last.killed_by in LIMITS and len(earlier) <= DEFAULT_RETRIES
    if not last.is_over or last.succeeded or not (spec.retries or spec.continue_until):
        return False
    failures = sum(bool(run.code) for run in earlier)
    kills = sum(bool(run.killed_by) for run in earlier)
    return failures <= spec.retries and failures + kills <= spec.retries + MAX_INTERRUPTIONS
