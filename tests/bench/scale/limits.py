"""What gives way first, on the way to 1,000 sites and ten million jobs a day.

The real engine and SQLite store run as in the daemon's loop, over virtual sites. Virtual time advances by the
CPU time of each step and commit, so that news piles up behind a slow one. SSH, HTTP and files cost nothing.
"""

import gc
import os
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from statistics import median, quantiles

from broker.engine.engine import REVIEW_S, Engine
from broker.model import events
from broker.model.records import LiveRecords
from broker.model.states import State
from broker.model.units import DAY
from broker.store import commit
from broker.store.store import open_database
from tests.bench.scale.farm import NODES, Calendar, Cluster
from tests.bench.scale.measuring import Process, figure, row, verdict
from tests.bench.scale.standins import usual_job

# Each case has its sites, and its jobs a day. The first is an idle daemon, to which a job comes each second.
CASES = ((1, DAY), (1000, 10**6), (1000, 10**7))
ENGINE, SUBMIT = "% of the time in the engine", "ms to acknowledge a submit: median"
RUN_S, BUSY = 600, 0.7  # of a job, and the part of all CPUs that is in use
SETTLE_S, WINDOW_S = 10, 60


class Gateway:
    def __init__(self, database, sites, jobs_a_day):
        self.totals, self.waits = Counter(), []
        self._database, self._rate = database, jobs_a_day / DAY
        self._calendar = calendar = Calendar()
        self._chance, self._arrivals = random.Random(1), []
        cpus = max(round(self._rate * RUN_S / BUSY / sites / NODES), 1) * NODES
        self._sites = {f"site{n}": Cluster(f"site{n}", cpus, RUN_S, calendar) for n in range(sites)}
        self.engine = Engine(LiveRecords(), seed=1, now=calendar.now)
        calendar.news.append(events.Configured(tuple(site.settings for site in self._sites.values())))
        calendar.news += [event for site in self._sites.values() for event in site.greeting()]
        self._tick()

    def fill(self):
        """As many jobs as run at once in the long run, and then a steady stream."""
        jobs = tuple(usual_job(number, "/work") for number in range(round(self._rate * RUN_S)))
        self._calendar.news.append(events.SubmitAsked("ada", jobs))
        while not self.engine.world.submissions or self._is_sending():
            self._turn()
            self._calendar.advance(0.1)
        self._arrive()

    def run(self, seconds):
        """Returns the virtual time that it took."""
        self.totals, self.waits, began = Counter(), [], self._calendar.now
        while self._calendar.now < began + seconds:
            self._calendar.advance(self._turn())
        return self._calendar.now - began

    def _is_sending(self):
        world = self.engine.world
        staging = (site.load.states[State.STAGING_IN] for site in world.sites.values())
        return world.at_gateway.total() or any(staging)

    def _turn(self):
        calendar = self._calendar
        news, calendar.news = calendar.news, []
        began = time.process_time()
        step = self.engine.step([events.Tick(calendar.now), *filter(None, news)])
        stepped = time.process_time()
        if step.changes:
            self._database.write(lambda connection: commit.commit(connection, step.changes))
        ended = time.process_time()
        assert not any(isinstance(answer, Exception) for answer in step.answers)
        for action in step.actions:
            calendar.after(ended - began, self._sites[action.site].carry_out, action)
        self.waits += [calendar.now + ended - began - each for each in self._arrivals]
        self._arrivals = []
        done = sum(entry.state is State.DONE for entry in step.changes.log)
        self.totals.update(engine=stepped - began, store=ended - stepped, done=done)
        self.totals.update(commits=bool(step.changes), actions=len(step.actions))
        return ended - began

    def _tick(self):
        self._calendar.news.append(None)
        self._calendar.after(REVIEW_S, self._tick)

    def _arrive(self):
        job = usual_job(self._chance.randrange(10**7), "/work")
        self._calendar.news.append(
            events.SubmitAsked("ada", (job,), key=f"{self._chance.getrandbits(128):x}")
        )
        self._arrivals.append(self._calendar.now)
        self._calendar.after(self._chance.expovariate(self._rate), self._arrive)


def simulate(sites, jobs_a_day, size):
    with tempfile.TemporaryDirectory() as directory, closing(open_database(f"{directory}/db")) as database:
        database.claim()
        gateway = Gateway(database, sites, jobs_a_day)
        gc.disable()  # The daemon loads its jobs in the same way.
        gateway.fill()
        gateway.run(SETTLE_S)
        gc.freeze()
        gc.enable()
        seconds, totals = gateway.run(WINDOW_S * size), gateway.totals
        return {
            "live jobs": len(gateway.engine.world.submissions),
            "of them at the gateway": gateway.engine.world.at_gateway.total(),
            "jobs done, in millions a day": totals["done"] / seconds * DAY / 1e6,
            ENGINE: 100 * totals["engine"] / seconds,
            "% in commits": 100 * totals["store"] / seconds,
            "commits a second": totals["commits"] / seconds,
            "actions at sites a second": totals["actions"] / seconds,
            SUBMIT: 1000 * median(gateway.waits),
            "  99th in 100": 1000 * quantiles(gateway.waits, n=100, method="inclusive")[-1],
            "MB, with the virtual sites": Process(os.getpid()).megabytes(),
        }


def run(size):
    results = []
    for case in CASES:
        with ProcessPoolExecutor(1) as apart:  # so that each has its own memory
            results.append(apart.submit(simulate, *case, size).result())
    row("sites, and jobs a day", *(f"{sites:,}, {jobs:,}" for sites, jobs in CASES))
    for name in results[0]:
        row(name, *(figure(result[name]) for result in results))
    idle, *_, busiest = results
    verdict("the engine takes at most half of its core", busiest[ENGINE], at_most=50)
    verdict("a submit within 10 times an idle daemon's", busiest[SUBMIT] / idle[SUBMIT], at_most=10)
