"""Estimate how soon a queue would start a job, counting what we have sent there since its inventory."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from msgspec import Struct

from broker.matching.feasibility import Candidate
from broker.model.inventory import MachineCounts
from broker.model.resources import Layout

_UNLIMITED = 2**62


class Amount(NamedTuple):
    cpus: int = 0
    memory: int = 0
    gpus: int = 0

    @classmethod
    def of(cls, layout: Layout, machine_cpus: int = 0) -> Self:
        """Return what a whole job takes. An exclusive job takes all of each machine's CPUs."""
        cpus = max(layout.cpus, layout.nodes * machine_cpus * layout.exclusive)
        return cls(cpus, layout.nodes * (layout.memory_per_node or 0), layout.nodes * layout.gpus_per_node)

    @classmethod
    def total(cls, amounts: Iterable["Amount"]) -> Self:
        return cls(*map(sum, zip(*amounts, strict=True)))

    def plus(self, other: "Amount", times: int = 1) -> "Amount":
        return Amount(
            self.cpus + times * other.cpus, self.memory + times * other.memory, self.gpus + times * other.gpus
        )

    def holds(self, need: "Amount") -> int:
        """Return how many times `need` fits in. The result is negative if this amount is overdrawn."""
        return min(have // each for have, each in zip(self, need, strict=True) if each)


class Supply(Struct, frozen=True):
    """One candidate's machines when the inventory was taken, in terms of one shape."""

    need: Amount
    capacity: int  # the jobs that it would run at once if it were empty
    idle: int  # jobs that its machines had room for
    free: Amount  # the sum over its machines

    @classmethod
    def of(cls, candidate: Candidate) -> Self:
        layout, queue = candidate.layout, candidate.queue
        machines = candidate.machines
        need = Amount.of(layout, min(machine.cpus for machine in machines.kinds))
        capacity, idle = _jobs_on(machines.when_empty, layout), _jobs_on(machines.at_present, layout)
        if queue.slots:
            capacity = min(capacity, queue.slots // need.cpus)
        cpus, memory, gpus = machines.free
        return cls(need, capacity, idle, Amount(cpus, _UNLIMITED if memory is None else memory, gpus))

    def startable(self, added: Amount, backlog_cpus: int) -> int:
        """Return how many jobs would start at once or, below zero, how many are queued already.

        `added` is how much more our own jobs ask for than at the inventory. It may be negative.
        """
        pooled = self.free.plus(added, -1).plus(Amount(cpus=backlog_cpus), -1).holds(self.need)
        # The pooled sum also counts scraps on different machines, which hold no job.
        given_back = max(Amount().plus(added, -1).holds(self.need), 0)
        return min(pooled, self.idle + given_back, self.capacity)


def _jobs_on(machines: MachineCounts, layout: Layout) -> int:
    part_cpus, part_memory, part_gpus = layout.cpus_per_node, layout.memory_per_node, layout.gpus_per_node
    parts = usable = 0
    for (all_cpus, cpus, memory, gpus), count in machines.items():
        held = cpus // (all_cpus or 1 if layout.exclusive else part_cpus)
        if part_memory and memory is not None and memory < held * part_memory:
            held = memory // part_memory
        if part_gpus and gpus < held * part_gpus:
            held = gpus // part_gpus
        if held > 0:
            parts += count * held
            usable += count
    return parts // layout.nodes if usable >= layout.nodes else 0
