"""Many virtual sites that never fail, and carry out the real engine's actions in virtual time."""

import heapq
import random
from collections import deque
from itertools import count

from broker.model import actions, events
from broker.model.evidence import AttemptStatus, ExitRecord
from broker.model.inventory import Inventory, Machine, Queue
from broker.model.native import Accepted, NativeJob, Phase
from broker.model.sites import SiteSettings
from broker.model.states import Health
from broker.model.units import GIB

CALL_S, REFRESH_S = 0.1, 60
NODES = 10


class Calendar:
    def __init__(self):
        self.now = 10.0**9
        self.news = []  # for the engine's next step
        self._due, self._order = [], count()

    def after(self, seconds, call, *arguments):
        heapq.heappush(self._due, (self.now + seconds, next(self._order), call, arguments))

    def tell(self, seconds, event):
        self.after(seconds, lambda: self.news.append(event))

    def advance(self, seconds):
        """By at least that much, and on until there is news."""
        until = self.now + seconds
        while not self.news or self._due[0][0] <= until:
            self.now, _, call, arguments = heapq.heappop(self._due)
            call(*arguments)
        self.now = max(self.now, until)


class Cluster:
    """Its jobs take one CPU each, start in order, and run for `run_s` on average."""

    def __init__(self, name, cpus, run_s, calendar):
        self.settings = SiteSettings(name=name, max_queued=max(cpus, 100))
        self._name, self._node_cpus, self._run_s, self._calendar = name, cpus // NODES, run_s, calendar
        self._tickets, self._pending, self._running = {}, deque(), set()
        self._chance = random.Random(name)
        calendar.after(self._chance.uniform(0, REFRESH_S), self._keep_surveyed)

    def greeting(self):
        return events.HealthChanged(self._name, Health.UP), self._survey()

    def carry_out(self, action):
        self._calendar.after(CALL_S, lambda: self._calendar.news.append(self._answer(action)))

    def _answer(self, action):
        match action:
            case actions.Upload(allocation=allocation, attempts=parcels):
                self._tickets |= {parcel.place: AttemptStatus(parcel.place) for parcel in parcels}
                return events.Uploaded(self._name, allocation.token)
            case actions.Submit(allocation=allocation):
                self._pending += (places := list(map(allocation.place, range(1, allocation.tasks + 1))))
                self._start()
                return events.SubmitAnswered(self._name, allocation.token, Accepted(tuple(map(_id, places))))
            case actions.Poll(attempts=attempts):
                listed = [_listed(place, Phase.PENDING) for place in self._pending]
                listed += [_listed(place, Phase.RUNNING) for place in self._running]
                sightings = filter(None, (self._tickets.get(each.place) for each in attempts))
                return events.Polled(self._name, tuple(sightings), tuple(listed))
            case actions.Recall(names=names):
                for place, name in names:
                    if place in self._pending:
                        self._pending.remove(place)
                        self._tickets[place] = AttemptStatus(place, recalled_as=name)
                return events.Recalled(self._name, tuple(self._tickets[place] for place, _ in names))
            case actions.Collect(requests=pickups):
                return events.Collected(self._name, tuple(events.Delivery(each.place) for each in pickups))
            case actions.Cancel(places=places):
                return events.Cancelled(self._name, places)
            case actions.Sweep(tokens=tokens):
                return events.Swept(self._name, tokens)
        raise NotImplementedError(action)

    def _start(self):
        while self._pending and len(self._running) < self._node_cpus * NODES:
            self._running.add(place := self._pending.popleft())
            self._show(AttemptStatus(place, claimed_by=_id(place)))
            run_s = self._chance.expovariate(1 / self._run_s)
            self._calendar.after(run_s, self._end, place, run_s)

    def _end(self, place, run_s):
        self._running.remove(place)
        self._show(AttemptStatus(place, claimed_by=_id(place), record=ExitRecord(0, walltime_s=run_s)))
        self._start()

    def _show(self, sighting):
        self._tickets[sighting.place] = sighting
        self._calendar.tell(CALL_S, events.Sighted(self._name, (sighting,)))

    def _keep_surveyed(self):
        self._calendar.news.append(self._survey())
        self._calendar.after(REFRESH_S, self._keep_surveyed)

    def _survey(self):
        cpus, busy, waiting = self._node_cpus, len(self._running), len(self._pending)
        machines = tuple(
            Machine(
                name=f"node{n}",
                cpus=cpus,
                free_cpus=min(max((n + 1) * cpus - busy, 0), cpus),
                memory_bytes=cpus * 4 * GIB,
            )
            for n in range(NODES)
        )
        names = tuple(machine.name for machine in machines)
        queue = Queue(
            name="batch", machines=names, is_default=True, pending_jobs=waiting, pending_cpus=waiting
        )
        return events.Surveyed(self._name, "slurm", True, Inventory(queues=(queue,), machines=machines))


def _id(place):
    return f"{place.token}_{place.slot}"


def _listed(place, phase):
    return NativeJob(id=_id(place), name=place.token, task=place.slot, phase=phase)
