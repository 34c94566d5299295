"""Virtual time, chance, and the daemon's main loop around the real engine."""

import random
from collections import Counter

from broker.engine.engine import Engine
from broker.model import actions, events
from broker.model.errors import BrokerError
from broker.model.evidence import Marker
from broker.model.spec import JobSpec
from broker.model.states import Health, State
from tests.engine.virtual import batch, steps
from tests.engine.virtual.mishaps import MISHAPS
from tests.engine.virtual.store import Store, copy
from tests.engine.virtual.wire import Wire

SURVEY_S = 10


class Universe:
    """Nothing goes wrong until a test sets `chances`."""

    tick_s = reply_s = 0.5
    parcels_s = 0  # what it takes to upload jobs
    longest_lag_s = 2
    linger_s = 5  # of an idle pilot

    def __init__(self, *clusters, seed=0):
        self.random, self.now = random.Random(seed), 1000.0
        self.clusters = {each.settings.name: each for each in clusters}
        self.store, self.wire = Store(), Wire(self)
        self.chances = dict.fromkeys(MISHAPS, 0)
        self.happened = Counter()
        self.executions = Counter()
        self.home = {}  # by job, the run whose outputs have been delivered
        self.unheard = set()  # tokens that were submitted after the daemon had stopped waiting
        self.life = 0
        self.restart()

    def happens(self, mishap, subject=None):
        if (chance := self.chances[mishap]) and self.random.random() < chance:
            self.count(mishap, subject)
            return True
        return False

    def count(self, what, subject=None):
        self.happened[what] += 1
        self.note(what.upper(), subject)

    def note(self, what, subject=None):
        """For a trace."""

    def on_start(self, site, run):
        self.executions[run.directory.job] += 1
        self.note("starts", run)

    def on_end(self, site, run):
        self.note("ends", run)

    def on_outside_cancel(self, task):
        """For an audit, as is the next."""

    def on_bar(self, site, task):
        pass

    def restart(self):
        """What is under way at the sites goes on, but its replies reach nobody."""
        self.life += 1
        self.engine = Engine(self.store.load(), seed=self.random.getrandbits(64), now=self.now)
        self._inbox = [events.Configured(tuple(each.settings for each in self.clusters.values()))]
        self._reached, self._disarmed = set(), set()
        for name, site in self.clusters.items():
            self._connect(name, site)

    def post(self, event):
        self._inbox.append(event)

    def ask(self, event):
        """The answer, or None if the daemon died before it could give one."""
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

    def retry(self, *ids):
        submissions = [copy(self.store.submissions[each.number]) for each in ids]
        jobs = [
            copy(job)
            for job in self.store.jobs.values()
            if job.state in (State.FAILED, State.CANCELLED)
            and (job.id in ids or (job.id.number, None) in ids)
        ]
        parents = {number: self.store.standing(number) for number in self.store.submissions}
        return self.ask(events.RetryAsked(ids, tuple(submissions), tuple(jobs), parents))

    def run(self, seconds):
        for _ in range(int(seconds / self.tick_s)):
            self.tick(self.tick_s)

    def tick(self, seconds):
        self.now += seconds
        for name, site in self.clusters.items():
            self._befall(name, site)
            batch.schedule(self, site)
            if self._connect(name, site):
                self._look(name, site, survey=self.now % SURVEY_S < seconds)
        self.wire.carry()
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

    def _befall(self, name, site):
        if name in self._reached and self.happens("outage", name):
            site.down_until = self.now + self.random.uniform(1, 12)
            self._reached.remove(name)
            self.post(events.HealthChanged(name, Health.DOWN, "no route"))
        if site.spool and self.happens("spool removed", name):
            self.remove_spool(site)

    def remove_spool(self, site):
        while site.spool:
            site.spool.popitem()[1].marker = Marker.RUN
        site.receipts.clear()

    def _connect(self, name, site):
        if name not in self._reached and self.now >= site.down_until:
            self._reached.add(name)
            self._inbox += [events.HealthChanged(name, Health.UP), self._survey(name)]
            if name not in self._disarmed:
                self._disarmed.add(name)
                steps.disarm(site, self.store.allocations)
        return name in self._reached

    def _look(self, name, site, survey):
        if hinted := site.hints:
            site.hints = {}
            self.wire.reply(events.Sighted(name, steps.report(self, site, hinted)), self.life)
        if survey:
            self.post(self._survey(name))

    def _survey(self, name):
        return events.Surveyed(name, "virtual", True, self.clusters[name].inventory())

    def _step(self, *asked):
        happened, self._inbox = [*self._inbox, *asked], []
        self.note("hears", happened)
        return self.conclude(self.engine.step([events.Tick(self.now), *happened]))

    def conclude(self, step):
        """daemon/loop.py: commit, and only then act and answer."""
        if step.changes and self.happens("crash before commit"):
            return self.restart()
        self.commit(step.changes)
        if self.happens("crash after commit"):
            return self.restart()
        self.act(step.actions)
        return step.answers[-1]

    def commit(self, changes):
        self.store.commit(changes)
        self.note("commits", changes.log)

    def act(self, asked):
        for action in asked:
            self.note("asks", action)
            if not isinstance(action, actions.StopUpload):  # it may always come too late
                self.wire.send(action)
