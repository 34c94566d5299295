"""The engine against virtual sites that keep the real protocol, and break all that real ones break."""

import random
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from broker.engine.engine import Engine
from broker.model import actions, events
from broker.model.errors import BrokerError
from broker.model.evidence import ExitRecord, Marker, Place, Sighting, Stop
from broker.model.indices import Indices
from broker.model.inventory import Inventory, Machine, Queue
from broker.model.native import Accepted, Advice, Doubtful, NativeJob, Phase, Refused
from broker.model.records import Role, Snapshot
from broker.model.sites import SiteSettings
from broker.model.spec import JobSpec
from broker.model.states import Cause, Health, State
from broker.model.units import GIB


def copy(record):
    return msgspec.json.decode(msgspec.json.encode(record), type=type(record))


@dataclass
class Directory:
    job: object
    ticket: tuple = ("ready",)
    marker: Marker = Marker.RUN
    record: ExitRecord | None = None
    visible_at: float = 0  # the file system lags
    beats: int = 0
    waiting: bool = False
    over: bool = False
    ends_at: float = 0


@dataclass
class Task:
    id: str
    place: Place
    cpus: int
    phase: Phase = Phase.PENDING
    cause: Cause | None = None
    patient_until: float = 0  # for a held ticket, or for more packed jobs
    running: list = field(default_factory=list)  # places
    host: str | None = None


@dataclass
class Cluster:
    """One machine for each host. `refusal`, `outcome` and `run_s` are there for tests to set."""

    settings: SiteSettings
    cpus: int = 4
    memory: int = 16 * GIB
    hosts: tuple = ("node1",)
    blocked: bool = False  # other people's jobs fill it
    limit: int = 10**6
    refusal: Refused | None = None
    outcome: object = None  # (job, host) -> exit code, or a Cause that leaves no record
    run_s: float = 3
    spool: dict = field(default_factory=dict)
    uploaded: set = field(default_factory=set)
    receipts: dict = field(default_factory=dict)
    tasks: list = field(default_factory=list)
    allocations: dict = field(default_factory=dict)  # as they were submitted
    calls: Counter = field(default_factory=Counter)

    def live(self):
        return [task for task in self.tasks if task.phase is not Phase.ENDED]

    def free_cpus(self):
        used = sum(task.cpus for task in self.tasks if task.phase is Phase.RUNNING)
        return 0 if self.blocked else self.cpus * len(self.hosts) - used

    def inventory(self):
        free = self.free_cpus() // len(self.hosts)
        machines = tuple(
            Machine(name=host, cpus=self.cpus, free_cpus=free, memory_bytes=self.memory)
            for host in self.hosts
        )
        pending = sum(task.cpus for task in self.tasks if task.phase is Phase.PENDING)
        queue = Queue(name="q", machines=self.hosts, is_default=True, pending_cpus=pending)
        return Inventory(queues=(queue,), machines=machines)


def cluster(name, settings=None, **traits):
    return Cluster(SiteSettings(name=name, **{"poll": 5, "grace": 4, **(settings or {})}), **traits)


class Store:
    def __init__(self):
        self.next_number = 1
        self.submissions, self.jobs, self.allocations, self.sites = {}, {}, {}, {}
        self.log, self.usage = [], []

    def commit(self, changes):
        self.next_number += len(changes.accepted)
        self.log += changes.log
        self.usage += changes.usage
        for name in ("submissions", "jobs", "allocations", "sites"):
            for key, record in getattr(changes, name).items():
                if record is None:
                    getattr(self, name).pop(key, None)
                else:
                    getattr(self, name)[key] = copy(record)

    def load(self):
        return Snapshot(
            self.next_number,
            [copy(each) for each in self.submissions.values() if each.is_live],
            [copy(each) for each in self.jobs.values() if not each.state.is_final],
            list(map(copy, self.allocations.values())),
            list(map(copy, self.sites.values())),
            list(self.usage),
        )

    def states(self, number):
        submission = self.submissions[number]
        states = {
            submission.job_id(index): state for state, its in submission.unplaced.items() for index in its
        }
        return states | {job.id: job.state for job in self.jobs.values() if job.id.number == number}

    def standing(self, number):
        states, submission = self.states(number), self.submissions[number]
        done = Indices.of(job.member or 0 for job, state in states.items() if state is State.DONE)
        ended = Indices.of(job.member or 0 for job, state in states.items() if state.is_final)
        return events.Standing(submission.indices, done, ended - done, submission.spec.array is not None)


class Universe:
    """`faults` is the chance of each mishap at each opportunity."""

    def __init__(self, *clusters, seed=0, faults=0.0):
        self.random, self.faults, self.now = random.Random(seed), faults, 1000.0
        self.clusters = {each.settings.name: each for each in clusters}
        self.store = Store()
        self.executions = Counter()
        self.home = set()  # jobs whose outputs have been delivered
        self.mishaps = Counter()
        self._agenda, self._inbox, self._life = [], [], 0
        self.restart()

    def happens(self, mishap, weight=1.0):
        if happened := self.random.random() < self.faults * weight:
            self.mishaps[mishap] += 1
        return happened

    def restart(self):
        """What is under way at the sites goes on, but its replies reach nobody."""
        self._life += 1
        self.engine = Engine(self.store.load(), seed=self.random.getrandbits(64), now=self.now)
        self._inbox = [events.Configured(tuple(each.settings for each in self.clusters.values()))]
        for name in self.clusters:
            self._inbox += [events.HealthChanged(name, Health.UP), self._survey(name)]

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
        for _ in range(int(seconds * 2)):
            self.now += 0.5
            for name, site in self.clusters.items():
                self._schedule(site)
                if self.now % 10 == 0:
                    self._inbox.append(self._survey(name))
            due = [each for each in self._agenda if each[0] <= self.now]
            self._agenda = [each for each in self._agenda if each[0] > self.now]
            for _, work in due:
                work()
            self._step()

    def settle(self, patience_s=3000):
        for _ in range(patience_s // 5):
            self.run(5)
            if not self.store.allocations and not any(
                each.is_live for each in self.store.submissions.values()
            ):
                return
        raise AssertionError(
            f"it never settled: {[job for job in self.store.jobs.values() if not job.state.is_final]}"
        )

    def _step(self, *asked):
        inbox, self._inbox = self._inbox, []
        step = self.engine.step([events.Tick(self.now), *inbox, *asked])
        if self.happens("crash before commit", 0.1):
            return self.restart()
        self.store.commit(step.changes)
        if self.happens("crash after commit", 0.1):
            return self.restart()
        for action in step.actions:
            if not isinstance(action, actions.StopUpload):
                self._send(copy(action))
        return step.answers[-1]

    def _later(self, mishap, work):
        self._agenda.append((self.now + (self.random.uniform(1, 25) if self.happens(mishap) else 0), work))

    def _send(self, action):
        life, failure = self._life, events.ActionFailed(action.site, action, "the connection dropped")

        def reply(event):
            if life == self._life:
                self._inbox.append(event)

        def perform():
            event = getattr(self, f"_{type(action).__name__.lower()}")(self.clusters[action.site], action)
            if given_up:
                return
            self._later("late reply", lambda: reply(failure if self.happens("lost reply") else event))
            if self.happens("repeated reply"):
                self._agenda.append((self.now + self.random.uniform(0, 25), lambda: reply(event)))

        self.clusters[action.site].calls[type(action).__name__] += 1
        if given_up := self.happens("timed out"):
            reply(failure)
        if not given_up or self.random.random() < 0.5:
            self._later("late request", perform)

    def _survey(self, name):
        return events.Surveyed(name, "virtual", True, self.clusters[name].inventory())

    def _upload(self, site, action):
        token = action.allocation.token
        assert token not in site.uploaded, "an upload was repeated"
        site.uploaded.add(token)
        allocation, jobs = action.allocation, {parcel.place: parcel.job for parcel in action.parcels}
        ticket = ("held",) if allocation.role is Role.RACING else ("ready",)
        for place in map(allocation.place, range(1, allocation.tasks + 1)):
            site.spool[place] = Directory(jobs.get(place), ticket)
        return events.Uploaded(action.site, token)

    def _submit(self, site, action):
        allocation = action.allocation
        token = allocation.token
        assert token in site.uploaded, "submitted before its upload"
        site.allocations[token] = allocation
        if allocation.role is Role.BUNDLE:
            return events.SubmitAnswered(action.site, token, Accepted(("",) * allocation.tasks))
        if allocation.doubts and token in site.receipts and not self.happens("no receipt yet", 3):
            return events.SubmitAnswered(action.site, token, site.receipts[token])
        if (
            site.refusal
            or len(site.live()) + allocation.tasks > site.limit
            or self.happens("overloaded", 0.5)
        ):
            return events.SubmitAnswered(
                action.site, token, site.refusal or Refused(Advice.WAIT, "QOSMaxSubmitJobPerUser")
            )
        taken = {task.id for task in site.live()}
        ids = [str(n) for n in range(len(taken) + allocation.tasks) if str(n) not in taken][
            : allocation.tasks
        ]
        site.tasks += [Task(id, Place(token, slot), allocation.layout.cpus) for slot, id in enumerate(ids, 1)]
        if self.happens("socket timed out"):
            return events.SubmitAnswered(action.site, token, Doubtful("socket timed out"))
        site.receipts[token] = Accepted(tuple(ids))
        return events.SubmitAnswered(action.site, token, site.receipts[token])

    def _schedule(self, site):
        for task in site.live():
            if task.phase is Phase.PENDING and self.happens("dropped while queued", 0.05):
                task.phase = Phase.ENDED
            elif task.phase is Phase.PENDING and task.cpus <= site.free_cpus():
                shunned = site.allocations[task.place.token].avoid_hosts
                task.host = next(host for host in site.hosts if host not in shunned)
                task.phase, task.patient_until = Phase.RUNNING, self.now + 20
                self._run_task(site, task)
            elif task.phase is Phase.RUNNING and self.happens("requeued", 0.05):
                task.phase, task.running = Phase.PENDING, []
            elif task.phase is Phase.RUNNING:
                self._run_task(site, task)

    def _run_task(self, site, task):
        allocation, own = site.allocations[task.place.token], site.spool.get(task.place)
        for place in list(task.running):
            self._advance(site, task, place)
        if task.phase is Phase.ENDED:
            return
        if own and own.ticket == ("held",) and self.now < task.patient_until:
            if not own.waiting:
                own.waiting = True
                self._hint(site, task.place)
        elif own and own.ticket == ("ready",):
            self._claim(site, task, task.place)
        elif allocation.role is Role.PILOT and own and own.ticket[1:2] == (task.id,) and not own.over:
            self._pilot(site, task, allocation, own)
        elif not task.running:
            task.phase, task.cause = Phase.ENDED, Cause.EXITED

    def _pilot(self, site, task, allocation, own):
        own.beats += 1
        for place, directory in site.spool.items():
            bundle = site.allocations.get(place.token)
            offered = bundle and bundle.role is Role.BUNDLE and bundle.shape == allocation.shape
            if offered and directory.ticket == ("ready",) and len(task.running) < allocation.workers:
                self._claim(site, task, place)
        if task.running:
            task.patient_until = self.now + 5
        elif self.now > task.patient_until:
            own.over = True
            self._hint(site, task.place)

    def _claim(self, site, task, place):
        directory = site.spool[place]
        directory.ticket = ("by", task.id, task.host, task.place.token)
        if directory.job:
            self.executions[directory.job] += 1
            directory.ends_at = self.now + site.run_s
            task.running.append(place)
        self._hint(site, place)

    def _advance(self, site, task, place):
        if not (directory := site.spool.get(place)):
            return task.running.remove(place)
        directory.beats += 1
        cancelled = directory.marker is Marker.CANCEL
        if not cancelled and (directory.marker is Marker.SUSPEND or self.now < directory.ends_at):
            return None
        task.running.remove(place)
        outcome = 143 if cancelled else site.outcome(directory.job, task.host) if site.outcome else 0
        if isinstance(outcome, Cause):
            task.phase, task.cause = Phase.ENDED, outcome
            return None
        directory.record = ExitRecord(outcome, stop=Stop.CANCEL if cancelled else None, walltime_s=site.run_s)
        directory.visible_at = self.now + 3 * self.happens("lagging file system")
        return self._hint(site, place)

    def _hint(self, site, place):
        if not self.happens("lost hint", 2):
            self._inbox.append(events.Sighted(site.settings.name, (self._sighting(site, place),)))

    def _sighting(self, site, place):
        directory = site.spool.get(place)
        match directory and directory.ticket:
            case None:
                return Sighting(place, vanished=True)
            case ("gateway", name):
                return Sighting(place, recalled_as=name)
            case ("by", native_id, host, token):
                record = directory.record if self.now >= directory.visible_at else None
                seen = {"heartbeat": str(directory.beats), "record": record, "over": directory.over}
                suspended = directory.marker is Marker.SUSPEND
                return Sighting(place, native_id, host=host, claimant=token, suspended=suspended, **seen)
        return Sighting(place, waiting=directory.waiting and directory.ticket == ("held",))

    def _choose(self, site, action):
        for directory in filter(None, map(site.spool.get, action.places)):
            if directory.ticket == ("held",):
                directory.ticket = ("ready",)
        return events.Chosen(action.site, action.places)

    def _poll(self, site, action):
        def natives(tasks):
            return tuple(
                NativeJob(
                    id=t.id,
                    name=t.place.token,
                    task=t.place.slot,
                    phase=t.phase,
                    cause=t.cause,
                    reason=t.cause or "Priority",
                )
                for t in tasks
            )

        listed = () if self.happens("empty listing") else natives(site.live())
        history = (
            ()
            if self.happens("no accounting", 3)
            else natives(t for t in site.tasks if t.phase is Phase.ENDED)
        )
        sightings = tuple(self._sighting(site, each.place) for each in action.attempts)
        return events.Polled(action.site, sightings, listed, history)

    def _recall(self, site, action):
        for place, name in action.names:
            if place in site.spool and site.spool[place].ticket in (("held",), ("ready",)):
                site.spool[place].ticket = ("gateway", name)
        return events.Recalled(action.site, tuple(self._sighting(site, place) for place, _ in action.names))

    def _mark(self, site, action):
        for watched, marker in action.markers:
            if (directory := site.spool.get(watched.place)) and directory.marker is not Marker.CANCEL:
                directory.marker = marker
        return events.Marked(
            action.site, tuple((watched.place, marker) for watched, marker in action.markers)
        )

    def _collect(self, site, action):
        deliveries = []
        for pickup in action.pickups:
            problem = "the disk is full" if self.happens("full disk") else None
            if pickup.place in site.spool and not problem and not pickup.superseded:
                self.home.add(pickup.job)
            deliveries.append(
                events.Delivery(pickup.place, problem=problem, vanished=pickup.place not in site.spool)
            )
        return events.Collected(action.site, tuple(deliveries))

    def _cancel(self, site, action):
        pilots = self._recall(
            site, actions.Recall(action.site, tuple((place, "pilot") for place in action.pilots))
        )
        at_work = tuple(each for each in pilots.sightings if each.claimed_by and not each.over)
        places = action.places + action.pilots
        for task in site.live():
            if task.place in places and task.place not in [each.place for each in at_work]:
                task.phase, task.cause = Phase.ENDED, Cause.CANCELLED
        return events.Cancelled(action.site, places, at_work)

    def _sweep(self, site, action):
        site.spool = {
            place: each
            for place, each in site.spool.items()
            if place.token not in action.tokens and place not in action.places
        }
        return events.Swept(action.site, action.tokens)
