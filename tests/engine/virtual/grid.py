"""A model of the daemon's main loop, in virtual time, around the real engine and a set of virtual sites."""

import random
from collections import Counter
from functools import partial

from broker.engine.engine import Engine
from broker.matching.policies import BUILT_IN
from broker.model import actions, events
from broker.model.amendments import Amendment
from broker.model.errors import BrokerError
from broker.model.spec import JobSpec
from broker.model.states import Health, State
from tests.engine.virtual import batch, spool
from tests.engine.virtual.agent import VirtualAgent
from tests.engine.virtual.faults import FAULTS
from tests.engine.virtual.network import Network
from tests.engine.virtual.store import Store, copy

SURVEY_S = 10


class VirtualGrid:
    """A gateway and its sites. No fault happens until a test sets `chances`."""

    tick_s = reply_s = 0.5
    upload_s = 0  # the time that an upload of jobs takes
    longest_lag_s = 2
    linger_s = 5  # how long an idle pilot waits for jobs

    def __init__(self, *clusters, seed=0):
        self.random, self.now = random.Random(seed), 1000.0
        self.clusters = {each.settings.name: each for each in clusters}
        self.store, self.network = Store(), Network(self)
        self.chances = dict.fromkeys(FAULTS, 0)
        self.happened = Counter()
        self.executions = Counter()
        self.delivered = {}  # by job, the run whose outputs have been delivered
        self.unawaited_submits = set()  # tokens that were submitted after the daemon had stopped waiting
        self.generation = 0  # the number of times that the daemon has started
        self.restart()

    def happens(self, fault, subject=None):
        if (chance := self.chances[fault]) and self.random.random() < chance:
            self.count(fault, subject)
            return True
        return False

    def count(self, what, subject=None):
        self.happened[what] += 1
        self.trace(what.upper(), subject)

    def trace(self, what, subject=None):
        """A subclass may record what happens."""

    def on_start(self, site, run):
        self.executions[run.directory.job] += 1
        self.trace("starts", run)

    def on_end(self, site, run):
        self.trace("ends", run)

    # A subclass may audit these three.

    def on_upload(self, site, token):
        pass

    def on_outside_cancel(self, task):
        pass

    def on_never_starts(self, site, task):
        pass

    def restart(self):
        """Start a new daemon. What is under way at the sites goes on, but its replies reach nobody."""
        self.generation += 1
        post = partial(self.network.reply, generation=self.generation)
        self.agents = {name: VirtualAgent.at(self, site, post) for name, site in self.clusters.items()}
        seed = self.random.getrandbits(64)
        self.engine = Engine(self.store.load(), seed=seed, now=self.now, policies=self.policy_named)
        self._inbox = [events.Configured(tuple(each.settings for each in self.clusters.values()))]
        self._reached, self._revoked = set(), set()
        for name, site in self.clusters.items():
            self._connect(name, site)

    def policy_named(self, name):
        return BUILT_IN[name]

    def post(self, event):
        self._inbox.append(event)

    def ask(self, event):
        """Return the engine's answer, or None if the daemon died before it could give one."""
        answer = self._step(event)
        if isinstance(answer, BrokerError):
            raise answer
        return answer

    def submit(self, *specs, **fields):
        specs = specs or (JobSpec(command=("work",), **fields),)
        parents = {int(each.job.partition(".")[0]) for spec in specs for each in spec.after if each.job}
        standings = {
            number: self.store.standing(number) for number in parents if number in self.store.submissions
        }
        numbers = self.ask(events.SubmitAsked("me", specs, None, standings))
        return numbers and numbers[0]

    def update(self, *ids, **change):
        return self.ask(events.UpdateAsked(ids, Amendment(**change)))

    def retry(self, *ids, **options):
        submissions = [copy(self.store.submissions[number]) for number in {each.number for each in ids}]
        jobs = [
            copy(job)
            for job in self.store.jobs.values()
            if job.state in (State.FAILED, State.CANCELLED)
            and (job.id in ids or (job.id.number, None) in ids)
        ]
        parents = {number: self.store.standing(number) for number in self.store.submissions}
        return self.ask(events.RetryAsked(ids, tuple(submissions), tuple(jobs), parents, **options))

    def run(self, seconds):
        for _ in range(int(seconds / self.tick_s)):
            self.tick(self.tick_s)

    def tick(self, seconds):
        self.now += seconds
        for name, site in self.clusters.items():
            self._inject_site_faults(name, site)
            batch.schedule(self, site)
            if self._connect(name, site):
                self._read_inbox(name, site, survey=self.now % SURVEY_S < seconds)
        self.network.deliver_due()
        self._step()

    def is_idle(self):
        return not self.store.allocations and not any(
            each.is_live for each in self.store.submissions.values()
        )

    def settle(self, patience_s=3000):
        for _ in range(patience_s // 5):
            self.run(5)
            if self.is_idle():
                return
        raise AssertionError(
            f"it never settled: {[job for job in self.store.jobs.values() if not job.state.is_final]}"
        )

    def _inject_site_faults(self, name, site):
        if name in self._reached and self.happens("outage", name):
            site.down_until = self.now + self.random.uniform(1, 12)
            self._reached.remove(name)
            self.post(events.HealthChanged(name, Health.DOWN, "no route"))
        if site.spool and self.happens("spool removed", name):
            self.remove_spool(site)

    def remove_spool(self, site):
        spool.remove(site, list(site.spool))
        site.hints.clear()
        site.receipts.clear()

    def _connect(self, name, site):
        if name not in self._reached and self.now >= site.down_until:
            self._reached.add(name)
            self._inbox += [events.HealthChanged(name, Health.UP), self._survey(name)]
            if name not in self._revoked:
                self._revoked.add(name)
                spool.revoke_tickets(site, site.allocations.keys() - self.store.allocations.keys())
        return name in self._reached

    def _read_inbox(self, name, site, survey):
        if site.hints and (sightings := spool.inbox(self, site)):
            self.network.reply(events.Sighted(name, sightings), self.generation)
        if survey:
            self.post(self._survey(name))

    def _survey(self, name):
        return events.Surveyed(name, "virtual", True, self.clusters[name].inventory())

    def _step(self, *asked):
        happened, self._inbox = [*self._inbox, *asked], []
        self.trace("hears", happened)
        step = self.engine.step([events.Tick(self.now), *happened])
        self.engine.validate()
        return self.commit_and_act(step)

    def commit_and_act(self, step):
        """Commit, and only then act and answer, as daemon/loop.py does."""
        if step.changes and self.happens("crash before commit"):
            return self.restart()
        self.commit(step.changes)
        if self.happens("crash after commit"):
            return self.restart()
        self.act(step.actions)
        return step.answers[-1]

    def commit(self, changes):
        self.store.commit(changes)
        self.trace("commits", changes.log)

    def act(self, asked):
        for action in asked:
            self.trace("asks", action)
            if not isinstance(action, actions.StopUpload):  # A stop can always come too late.
                self.network.send(action)
