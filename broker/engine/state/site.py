"""What the engine keeps in mind about one site. Only `record` and `allocations` outlive a restart."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from broker.engine.state.work_queue import WorkQueue
from broker.matching.estimates import Amount
from broker.model.evidence import Place
from broker.model.inventory import Maintenance
from broker.model.records import Allocation, Gate, Job, Role, SiteRecord, Stage
from broker.model.resources import Shape
from broker.model.sites import SiteSettings
from broker.model.states import ON_THE_WAY, STARTED, Health, State

STRIKES = 3
MAX_DROPS = 5  # allocations that end without starting, after which their queue is ruled out
AVOID_S = 600
WHOLE_SITE = ""

# A queue, and which of its jobs a limit holds for: all, those of one account and QOS, or those of one shape.
LimitKey = tuple[str, tuple[str | None, str | None] | Shape | None]


def limit_keys(queue: str, shape: Shape) -> tuple[LimitKey, LimitKey, LimitKey]:
    return (queue, None), (queue, (shape.needs.account, shape.needs.qos)), (queue, shape)


@dataclass
class Pause:
    until: float
    reason: str


@dataclass
class QueueLimit:
    """The most jobs that a per-user limit seems to let us have in a queue."""

    jobs: int
    until: float
    reason: str


@dataclass
class Streak:
    """How often a limit has refused a single job, each time followed by a listing that showed no job."""

    refusals: int = 0
    awaits_listing: bool = False
    until: float = 0


@dataclass(frozen=True)
class Reserved:
    """Room that other shapes may not take."""

    shape: Shape
    need: Amount


@dataclass(slots=True)
class PollObservation:
    """What the polls have seen of one attempt."""

    scheduler_reason: str = ""
    is_booting: bool = False
    at_limit: bool = False
    heartbeat: str = ""
    missing_since: float | None = None
    was_stuck: bool = False  # so the cancel that the scheduler tells of next is our own
    short_since: float | None = None  # its outputs have been incomplete since then


@dataclass
class QueueLoad:
    """Our own jobs on one queue."""

    on_the_way: Amount = field(default_factory=Amount)
    started: Amount = field(default_factory=Amount)
    started_at_survey: Amount = field(default_factory=Amount)
    queued_at_survey: int = 0  # CPUs
    jobs: int = 0  # on the way or started

    def added(self) -> Amount:
        return self.on_the_way.plus(self.started).plus(self.started_at_survey, -1)


@dataclass
class Site:
    settings: SiteSettings
    record: SiteRecord
    health: Health = Health.CONNECTING
    reason: str | None = None
    survey_problem: str | None = None
    configured: bool = True
    position: int = 0  # in the config
    last_turn: int = 0
    reserved: Reserved | None = None
    siblings: list["Site"] = field(
        default_factory=list, repr=False, compare=False
    )  # other logins at its site
    # A step passes over the sites that have neither.
    has_news: bool = True  # for the board
    has_work: bool = True  # to dispatch

    allocations: dict[str, Allocation] = field(default_factory=dict)
    members: dict[str, dict[int, Job]] = field(default_factory=dict)  # by token and slot
    rivals: dict[Place, Job] = field(default_factory=dict)  # raced jobs whose own attempt is elsewhere
    queued: int = 0  # our tasks at the scheduler, as is the next
    running: int = 0
    narrow_queues: set[str] = field(default_factory=set)  # they refuse a pilot of several workers
    booting_queues: set[str] = field(default_factory=set)  # they switch machines on for a job
    vigils: defaultdict[Place, PollObservation] = field(default_factory=lambda: defaultdict(PollObservation))
    states: Counter[State] = field(default_factory=Counter)
    tallies: defaultdict[str, QueueLoad] = field(default_factory=lambda: defaultdict(QueueLoad))
    neighbours: dict[str, list[str]] = field(default_factory=dict)  # the queues that share machines with each
    within: dict[str, frozenset[str]] = field(default_factory=dict)  # the queues that have no other machines
    on_the_way: Counter[Shape] = field(default_factory=Counter)
    # The queues in which a shape has waited for long, whatever the inventory says.
    stalled: dict[Shape, frozenset[str]] = field(default_factory=dict)
    # The queues that a shape has been moved away from since the inventory.
    passed_over: dict[Shape, frozenset[str]] = field(default_factory=dict)
    free_at_survey: int = 0  # CPUs

    uploads: dict[str, Allocation] = field(default_factory=dict)  # under way
    cached: frozenset[str] = frozenset()  # keys of freight
    submits: WorkQueue[str] = field(default_factory=WorkQueue)
    recalls: WorkQueue[Place] = field(default_factory=WorkQueue)
    choices: WorkQueue[Place] = field(default_factory=WorkQueue)
    marks: WorkQueue[Place] = field(default_factory=WorkQueue)
    pickups: WorkQueue[Place] = field(default_factory=WorkQueue)
    cancels: WorkQueue[str] = field(default_factory=WorkQueue)
    cancel_problems: dict[str, str] = field(default_factory=dict)  # by token
    sweeps: WorkQueue[str] = field(default_factory=WorkQueue)
    litter: list[Place] = field(default_factory=list)  # finished attempts of unfinished allocations
    swept_at: float = 0
    polled_at: float = -math.inf
    listed_at: float = -math.inf  # when the last poll that was answered was sent
    polling: bool = False
    poll_problem: str | None = None

    pause: Pause | None = None
    upload_failures: int = 0
    ceilings: dict[LimitKey, QueueLimit] = field(default_factory=dict)
    streaks: dict[LimitKey, Streak] = field(default_factory=dict)
    idle_since: float | None = None  # jobs have waited at a limit on the user since then, and none has run
    strikes: Counter[str] = field(default_factory=Counter)  # by host
    avoided: dict[str, Pause] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def maintenance(self) -> tuple[Maintenance, ...]:
        inventory = self.record.inventory
        return self.settings.maintenance + (inventory.maintenance if inventory else ())

    def taken_by_siblings(self) -> Amount:
        """On a plain host, no scheduler counts what the other logins' jobs hold."""
        siblings = () if self.record.has_queue else self.siblings
        return Amount.total(tally.added() for site in siblings for tally in site.tallies.values())

    def ceiling_for(self, queue: str, shape: Shape) -> QueueLimit | None:
        keys = limit_keys(queue, shape) if self.ceilings else ()
        return min(filter(None, map(self.ceilings.get, keys)), key=lambda each: each.jobs, default=None)

    def is_stalled(self, queue: str, shape: Shape) -> bool:
        return queue in self.stalled.get(shape, ())

    def job_at(self, place: Place) -> Job | None:
        return self.members.get(place.token, {}).get(place.slot)

    def places(self) -> list[Place]:
        """All in the spool that can still have news."""
        attempts = [Place(token, slot) for token, members in self.members.items() for slot in members]
        pilots = [each.place(slot) for each in self.allocations.values() for slot in each.pilots]
        return [*attempts, *pilots, *self.rivals]

    def stir(self) -> None:
        self.has_news = self.has_work = True

    def open(self, allocation: Allocation) -> None:
        self.allocations[allocation.token] = allocation
        self.members[allocation.token] = {}
        self.count_pilots(allocation, 1)

    def close(self, token: str) -> None:
        del self.allocations[token], self.members[token]
        self.cancel_problems.pop(token, None)
        for agenda in (self.submits, self.cancels, self.sweeps):
            agenda.keep(token, False)

    def part(self, place: Place) -> None:
        """Its job has left."""
        del self.members[place.token][place.slot]
        self.vigils.pop(place, None)
        for agenda in (self.recalls, self.choices, self.marks, self.pickups):
            agenda.keep(place, False)
        self.litter.append(place)
        self.review_allocation(self.allocations[place.token])

    def review(self, job: Job) -> None:
        """Work out from its record what the site is owed, as does the next."""
        attempt, self.has_work = job.attempt, True
        started, over = attempt.started_at is not None, bool(attempt.ending or attempt.record)
        self.recalls.keep(attempt.place, bool(attempt.recall_name) and not started and not over)
        self.choices.keep(attempt.place, attempt.gate is Gate.CHOSEN and not started)
        self.marks.keep(attempt.place, started and not over and job.wanted_marker is not attempt.marker)
        self.pickups.keep(attempt.place, attempt.ending is not None)

    def review_allocation(self, allocation: Allocation) -> None:
        token, self.has_work = allocation.token, True
        # An unanswered submit is seen through even when no job is left, so that what it made gets cancelled.
        unanswered = allocation.stage is Stage.UPLOADED or (
            allocation.stage is Stage.ABANDONED and self.submits.asked_at(token) is not None
        )
        self.submits.keep(token, unanswered)
        self.cancels.keep(token, bool(allocation.unwanted) and not unanswered and token not in self.uploads)
        raced = allocation.role is Role.RACING and any(place.token == token for place in self.rivals)
        in_use = self.members[token] or allocation.pilots or raced or token in self.uploads
        self.sweeps.keep(token, not (in_use or allocation.unwanted or unanswered))

    def count(self, allocation: Allocation, state: State, change: int) -> None:
        """A job. One in a bundle takes nothing of the site's: its pilot does."""
        self.states[state] += change
        self.has_news = True
        if allocation.role is not Role.BUNDLE:
            self.occupy(allocation, state, change)

    def count_pilots(self, allocation: Allocation, change: int) -> None:
        for pilot in allocation.pilots.values():
            self.occupy(allocation, State.QUEUED if pilot.started_at is None else State.RUNNING, change)

    def occupy(self, allocation: Allocation, state: State, change: int) -> None:
        """A task at the scheduler."""
        tally, self.has_news = self.tallies[allocation.queue], True
        amount = Amount.of(allocation.layout)
        tally.jobs += change * (state is not State.STAGING_OUT)
        if state in ON_THE_WAY:
            self.queued += change
            tally.on_the_way = tally.on_the_way.plus(amount, change)
            self.on_the_way[allocation.shape] += change
            if not self.on_the_way[allocation.shape]:
                del self.on_the_way[allocation.shape]
                self.stalled.pop(allocation.shape, None)
        elif state in STARTED:
            self.running += change
            tally.started = tally.started.plus(amount, change)

    def note_inventory(self) -> None:
        """Remember how much of what the inventory shows is our own."""
        queues = self.record.inventory.queues if self.record.inventory else ()
        self.passed_over.clear()
        self.booting_queues = {queue.name for queue in queues if queue.boots_nodes}
        self.free_at_survey = (
            sum(each.free_cpus for each in self.record.inventory.machines) if self.record.inventory else 0
        )
        machines = {queue.name: set(queue.machines) for queue in queues}
        self.neighbours = {
            name: [other for other in machines if other == name or not own.isdisjoint(machines[other])]
            for name, own in machines.items()
        }
        self.within = {
            name: frozenset(other for other in others if machines[other] <= machines[name])
            for name, others in self.neighbours.items()
        }
        for tally in self.tallies.values() if self.record.has_queue else ():
            tally.started_at_survey, tally.queued_at_survey = tally.started, tally.on_the_way.cpus

    def most_idle_cpus(self) -> int:
        """A quick upper bound: those of the inventory, and those that our jobs have left since."""
        queues = self.record.inventory.queues if self.record.inventory else ()
        left = sum(max(-tally.added().cpus + tally.queued_at_survey, 0) for tally in self.tallies.values())
        return self.free_at_survey + max(left - min((queue.pending_cpus for queue in queues), default=0), 0)

    def strike(self, host: str, reason: str, now: float) -> None:
        """Count a failure that was not the user's. Several in a row keep new jobs away for a while."""
        self.strikes[host] += 1
        self.has_news = True
        if self.strikes[host] >= STRIKES:
            self.avoided[host] = Pause(now + AVOID_S, f"jobs keep failing there ({reason})")

    def acquit(self, host: str) -> None:
        self.has_news = True
        self.strikes.pop(host, None)
        self.avoided.pop(host, None)

    def obstacle(self) -> str | None:
        """Why it takes no job at present."""
        if self.record.abandoned or self.record.drained:
            done = "abandoned" if self.record.abandoned else "draining"
            return f"it is {done}; `broker site resume {self.name}` opens it again"
        if self.health is not Health.UP:
            return self.reason or f"it is {self.health}"
        pause = self.pause or self.avoided.get(WHOLE_SITE)
        return pause.reason if pause else self.survey_problem
