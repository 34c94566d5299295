"""One seeded history: a user runs a few jobs while random faults happen, and then all jobs must finish."""

from contextlib import suppress

from broker.engine.lifecycle import restore
from broker.matching.policies import EarliestFinish
from broker.model import events
from broker.model.amendments import Amendment
from broker.model.errors import FitsNowhereError, WrongStateError
from broker.model.indices import Indices
from broker.model.native import Phase
from broker.model.records import Gate
from broker.model.resources import Needs, Resources
from broker.model.spec import Array, Dependency, JobSpec
from broker.model.states import AT_SITE, Control, State
from broker.model.units import GIB
from tests.engine.virtual import VirtualGrid, cluster
from tests.engine.virtual.faults import FAULTS
from tests.faults.audit import Audit

SETTINGS = {"poll": 2, "grace": 3, "move_after": 2}
NEEDS = [Needs(), Needs(), Needs(pack=True), Needs(race=2)]
RERUNS = [{}, {}, {"retries": 1}, {"retries": 1}, {"continue_until": "result", "checkpoint": ("state",)}]
RERUNS += [{"grow": True, "resources": Resources(memory_per_node=4 * GIB, walltime_s=600)}]
CHANGES = [{"memory_per_node": GIB}, {"memory_per_node": 3 * GIB}, {"sites": ("a",)}, {"priority": 1}]
CONTROLS = [*Control, Control.CANCEL, Control.HOLD, Control.MIGRATE]
FAULTY_S = [4, 5, 6, 7, 8, 10, 12, 20]  # Most are short, because short histories find as much for less.
PATIENCE_S = 1500

# These are not injected like the faults, but a run of many histories must meet each of them too.
OCCURRENCES = [
    *(f"{control} on request" for control in Control),
    "site abandoned",
    "restore",
    "reused native id",
    "spare allocation",
    "recall loses to the runner",
    "race decided",
    "packed run",
    "moved to a sooner site",
    "standby queued",
    "standby takes over",
    "further run, as asked",
    "updated in place",
    "taken back for an update",
    "grown run",
]


def demand(job):
    """Every other job outgrows the memory that it first asks for, if it names any."""
    return 5 * GIB * (job.number % 2), 0


def skip_ids(backup, store):
    backup.next_number = store.next_number + 1000


class EagerForStandbys(EarliestFinish):
    """Histories are too short for the default policy to give many jobs a standby."""

    def should_stand_by(self, here, there, queued_s, has_standby):
        return True


class History(VirtualGrid):
    tick_s, reply_s, linger_s = 1, 0, 1

    def __init__(self, seed):
        self.audit, self._backup, self._changed_at = Audit(), None, 0
        self._is_for_standbys = seed % 5 == 4
        super().__init__(*(cluster(name, SETTINGS, cpus=2, demand=demand) for name in "ab"), seed=seed)

    def policy_named(self, name):
        return EagerForStandbys() if self._is_for_standbys else super().policy_named(name)

    def play(self):
        self._run_with_faults()
        self.trace("the faults stop")
        self._run_to_the_end()
        self.audit.check_outcomes(self.store)
        self.audit.check_nothing_is_left(self)

    def on_start(self, site, run):
        super().on_start(site, run)
        if run.directory.place.token in site.offered:
            self.count("packed run")
        if self.executions[run.directory.job] > 1:
            self.happened["further run, as asked"] += 1
        if self.audit.check_request(site, run):
            self.count("grown run")
        self.audit.check_start(self.store, run)

    def on_end(self, site, run):
        super().on_end(site, run)
        self.audit.check_end(run)

    def on_upload(self, site, token):
        assert token not in site.allocations, "an upload was repeated"

    def on_outside_cancel(self, task):
        self.audit.cancelled_at_site.add(task.place)

    def on_never_starts(self, site, task):
        self.audit.never_starting.add(site.allocations[task.place.token].shape)

    def commit(self, changes):
        for job in changes.jobs.values():
            self._changed_at = self.now
            before = self.store.jobs.get(job.id, job)
            if job.moves > before.moves:
                self.count("moved to a sooner site" if job.wish or not job.rivals else "standby queued")
            if any(each.gate is Gate.CHOSEN and each.place == job.attempt.place for each in before.rivals):
                self.count("standby takes over")
        super().commit(changes)
        self.audit.check_commit(changes, self.delivered)

    def remove_spool(self, site):
        self.audit.wiped.update(directory.job for directory in site.spool.values())
        super().remove_spool(site)

    def _run_with_faults(self):
        """Each history enables only some of the faults. With all of them, no job would get far."""
        chance = self.random
        share = chance.choice([0.1, 0.25, 0.5])
        self.chances.update((name, its) for name, its in FAULTS.items() if chance.random() < share)
        ticks = chance.choice(FAULTY_S) + 4 * self._is_for_standbys
        backup_at, restore_at = sorted(chance.sample(range(ticks), 2)) if chance.random() < 0.2 else (-1, -1)
        for site in self.clusters.values():
            site.run_s, site.blocked = chance.choice([1, 1, 2, 3, 7]), chance.random() < 0.25
        self.clusters["a"].blocked |= self._is_for_standbys
        self._submit()
        for tick in range(ticks):
            self._act_at_random()
            if tick == backup_at:
                self._backup = self.store.backup()
                self.trace("backup")
            elif tick == restore_at:
                self._restore()
            self.tick(1)

    def _act_at_random(self):
        draw, site = self.random.random(), self.clusters[self.random.choice("ab")]
        if draw < 0.03 or not self.store.submissions:
            self._submit()
        elif draw < 0.08 and (running := self._running_jobs()):  # Few of the jobs are running at any time.
            self._control(self.random.choice([Control.CANCEL, Control.SUSPEND]), self.random.choice(running))
        elif draw < 0.3:
            self._control(self.random.choice(CONTROLS), self.random.choice(list(self._states())))
        elif draw < 0.4:
            site.blocked = not site.blocked
        elif draw < 0.405:
            self._abandon(site.settings.name)
        elif draw < 0.47:
            self._update(self.random.choice(list(self._states())), self.random.choice(CHANGES))

    def _running_jobs(self):
        return [job for job, state in self._states().items() if state is State.RUNNING]

    def _states(self):
        return {job: state for n in self.store.submissions for job, state in self.store.states(n).items()}

    def _submit(self):
        chance, fields = self.random, dict(self.random.choice(RERUNS))
        if chance.random() < 0.2:
            fields["array"] = Array(Indices.span(1, chance.randint(2, 3)), chance.choice([None, None, 2]))
        if self.store.submissions and chance.random() < 0.2:
            fields["after"] = (Dependency(str(chance.choice(list(self.store.submissions))), any_end=True),)
        if chance.random() < 0.05:
            fields["deadline"] = self.now + chance.randint(2, 12)
        spec = JobSpec(("work",), needs=chance.choice(NEEDS), **fields)
        if number := self.submit(spec):
            self.audit.acknowledge(number)

    def _control(self, control, job):
        audit = self.audit
        if control in (Control.RELEASE, Control.RETRY) and audit.is_restored(job):
            return  # docs/data.md says to wait until the daemon has reached every site.
        if control is Control.RETRY:
            applied = self._retry(job)
        else:
            {Control.CANCEL: audit.cancelled, Control.HOLD: audit.held}.get(control, set()).add(job)
            applied = self.ask(events.ControlAsked(control, (job,)))
        if applied:
            self.happened[f"{control} on request"] += 1

    def _retry(self, job):
        if self._states()[job] not in (State.FAILED, State.CANCELLED):
            return 0
        self.audit.allow_another_run(job)
        change = self.random.choice([{}, *CHANGES])
        self.audit.forget_request(job, change)
        with suppress(WrongStateError, FitsNowhereError):  # The job's deadline may have passed.
            return self.retry(job, change=Amendment(**change))

    def _update(self, job, change):
        self.trace("update", (job, change))
        self.audit.forget_request(job, change)
        with suppress(FitsNowhereError):  # A queue may have said that it can never start such a job.
            updated = self.update(job, **change)
            if updated and updated.recalled:
                self.count("taken back for an update")
            elif updated and updated.count:
                self.count("updated in place")
                self.audit.promised[job] |= change

    def _abandon(self, name):
        self.count("site abandoned", name)
        allocations = [each for each in self.store.allocations.values() if each.site == name]
        self.audit.abandon({each.place(slot + 1) for each in allocations for slot in range(each.tasks)})
        self.ask(events.AbandonAsked(name))

    def _restore(self):
        """Restore the store from the backup, as `broker restore` does."""
        self.count("restore")
        backup = self._backup
        self.audit.forgotten.update(self.store.allocations, *(s.allocations for s in self.clusters.values()))
        self.audit.restored_below = self.store.next_number
        skip_ids(backup, self.store)
        backup.commit(restore.distrust(backup.load(), seed=self.random.getrandbits(64), now=self.now))
        self.store = backup
        self.restart()

    def _run_to_the_end(self):
        # One fault stays enabled, because most cancels reach their jobs only after the others have stopped.
        lasting = "job ignores its cancel"
        self.chances = dict.fromkeys(FAULTS, 0) | {lasting: self.chances[lasting]}
        for name, site in self.clusters.items():
            site.blocked = False
            if (record := self.store.sites.get(name)) and record.abandoned:
                self.post(events.ResumeAsked(name))
        until, self._changed_at = self.now + PATIENCE_S, self.now
        while not self.is_idle() or self._sites_are_busy():
            assert self.now < until, "it never settled"
            self._release_and_resume()
            if self._backup:
                self._cancel_suspended_orphans()
            self.tick(max((self.now - self._changed_at) // 2, 1))  # Ticks grow while nothing changes.

    def _sites_are_busy(self):
        return self.network.is_busy() or any(
            site.down_until > self.now
            or any(task.as_listed().phase is not Phase.STUCK for task in site.live())
            for site in self.clusters.values()
        )

    def _release_and_resume(self):
        """Undo the user's holds and suspensions, and do what docs/data.md asks after a restore."""
        for job, state in self._states().items():
            if state is State.HELD and not self.audit.is_restored(job):
                self.audit.check_held(job)
                self._control(Control.RELEASE, job)
            elif state is State.HELD and self._has_caught_up():
                has_run = self.executions[job]
                self.audit.cancelled.update([job] if has_run else [])
                self.post(events.ControlAsked(Control.CANCEL if has_run else Control.RELEASE, (job,)))
            elif state in AT_SITE and self.store.jobs[job].suspended_by_owner:
                self._control(Control.RESUME, job)

    def _cancel_suspended_orphans(self):
        for site in self.clusters.values():
            for place, directory in site.spool.items():
                if directory.has_suspend_marker and place.token not in self.store.allocations:
                    directory.has_cancel_marker = True

    def _has_caught_up(self):
        reached = all(site.down_until < self.now for site in self.clusters.values())
        return reached and not any(each.unwanted for each in self.store.allocations.values())
