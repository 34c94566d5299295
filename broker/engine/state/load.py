"""How much of a site our own jobs take. Inventories are minutes old, so offers add these counts to them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import add, sub

from broker.matching.estimates import Amount
from broker.model.records import Allocation, Role, SiteRecord
from broker.model.resources import Shape
from broker.model.states import ON_THE_WAY, STARTED, State


@dataclass
class QueueLoad:
    """Our own tasks in one queue."""

    on_the_way: Amount = field(default_factory=Amount)
    started: Amount = field(default_factory=Amount)
    started_at_survey: Amount = field(default_factory=Amount)
    queued_cpus_at_survey: int = 0
    jobs: int = 0  # on the way or started

    def added(self) -> Amount:
        """Return how much more we ask for than the inventory shows as in use by us."""
        return Amount._make(map(sub, map(add, self.on_the_way, self.started), self.started_at_survey))


class SiteLoad:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self.states: Counter[State] = Counter()  # jobs
        self.queued = 0  # tasks at the scheduler, or on their way there
        self.running = 0  # tasks
        self.queues: defaultdict[str, QueueLoad] = defaultdict(QueueLoad)
        self.on_the_way: Counter[Shape] = Counter()  # tasks
        # A shape has waited for long in these queues, whatever the inventory says.
        self.stalled: dict[Shape, frozenset[str]] = {}
        # A shape has been moved away from these queues since the inventory.
        self.passed_over: dict[Shape, frozenset[str]] = {}
        # By owner and queue, these are the CPUs of the smallest job that the last poll found at a limit.
        self.limited: dict[tuple[str, str], int] = {}

        # The rest is derived from the inventory.
        self.booting_queues: set[str] = set()  # These switch machines on for a job.
        self.neighbours: dict[str, list[str]] = {}  # the queues that share machines with each queue
        self.within: dict[str, frozenset[str]] = {}  # the queues whose machines all belong to each queue
        self._free_cpus = self._least_pending_cpus = 0

    def count_job(self, allocation: Allocation, state: State, change: int) -> None:
        """A job in a bundle is no task at the scheduler, because its pilot is."""
        self.states[state] += change
        self._on_change()
        if allocation.role is not Role.BUNDLE:
            self.count_task(allocation, state, change)

    def count_pilots(self, allocation: Allocation, change: int) -> None:
        for pilot in allocation.pilots.values():
            self.count_task(allocation, State.QUEUED if pilot.started_at is None else State.RUNNING, change)

    def count_task(self, allocation: Allocation, state: State, change: int) -> None:
        self._on_change()
        queue, amount = self.queues[allocation.queue], Amount.of(allocation.layout)
        queue.jobs += change * (state is not State.STAGING_OUT)
        if state in ON_THE_WAY:
            self.queued += change
            queue.on_the_way = queue.on_the_way.plus(amount, change)
            self.on_the_way[allocation.shape] += change
            if not self.on_the_way[allocation.shape]:
                del self.on_the_way[allocation.shape]
                self.stalled.pop(allocation.shape, None)
            if not self.queued:
                self.limited = {}  # No further poll may come to tell when the limit has room again.
        elif state in STARTED:
            self.running += change
            queue.started = queue.started.plus(amount, change)

    def is_stalled(self, queue: str, shape: Shape) -> bool:
        return queue in self.stalled.get(shape, ())

    def is_limited(self, queue: str, shape: Shape) -> bool:
        return shape.resources.cpus >= self.limited.get((shape.owner, queue), math.inf)

    def set_limited(self, allocations: Iterable[Allocation]) -> None:
        """Note the allocations that the scheduler holds back because of a limit on the user or group."""
        largest_first = sorted(allocations, key=lambda each: -each.shape.resources.cpus)
        self.limited = {(each.shape.owner, each.queue): each.shape.resources.cpus for each in largest_first}
        self._on_change()

    def set_stalled(self, stalled: dict[Shape, frozenset[str]]) -> None:
        if stalled != self.stalled:
            self.stalled = stalled
            self._on_change()

    def pass_over(self, queue: str, shape: Shape) -> None:
        self.passed_over[shape] = self.passed_over.get(shape, frozenset()) | {queue}
        self._on_change()

    def note_inventory(self, record: SiteRecord) -> None:
        """Take in a new inventory, and remember how much of the load that it shows is our own."""
        if not (inventory := record.inventory):
            return
        self.passed_over.clear()
        self.booting_queues = {queue.name for queue in inventory.queues if queue.boots_nodes}
        self._free_cpus = sum(machine.free_cpus for machine in inventory.machines)
        self._least_pending_cpus = min((queue.pending_cpus for queue in inventory.queues), default=0)
        machines = {queue.name: set(queue.machines) for queue in inventory.queues}
        self.neighbours = {
            name: [other for other in machines if other == name or not own.isdisjoint(machines[other])]
            for name, own in machines.items()
        }
        self.within = {
            name: frozenset(other for other in others if machines[other] <= machines[name])
            for name, others in self.neighbours.items()
        }
        for queue in self.queues.values() if record.has_queue else ():
            queue.started_at_survey, queue.queued_cpus_at_survey = queue.started, queue.on_the_way.cpus

    def most_unused_cpus(self) -> int:
        """Return an upper bound on the CPUs that a plain host has left for a job."""
        used = (sum(self.queues[name].added().cpus for name in names) for names in self.neighbours.values())
        return self._free_cpus - min(used, default=0)

    def most_idle_cpus(self) -> int:
        """Return a quick upper bound: the inventory's free CPUs, plus those that our jobs freed since."""
        freed = sum(max(each.queued_cpus_at_survey - each.added().cpus, 0) for each in self.queues.values())
        return self._free_cpus + max(freed - self._least_pending_cpus, 0)
