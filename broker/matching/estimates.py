"""Estimate how soon a queue would start a job, counting what we have sent there since its inventory."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from msgspec import Struct

from broker.matching.feasibility import Candidate
from broker.model.inventory import Machine, MachineState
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
        up = [machine for machine in candidate.machines if machine.state is MachineState.UP]
        need = Amount.of(layout, min(machine.cpus for machine in candidate.machines))
        capacity = _jobs_on(up, layout, empty=True)
        idle = _jobs_on(up, layout, empty=False)
        if queue.slots:
            capacity = min(capacity, queue.slots // need.cpus)
        return cls(need, capacity, idle, Amount.total(map(_free, up)))

    def startable(self, added: Amount, backlog_cpus: int) -> int:
        """Return how many jobs would start at once or, below zero, how many are queued already.

        `added` is how much more our own jobs ask for than at the inventory. It may be negative.
        """
        pooled = self.free.plus(added, -1).plus(Amount(cpus=backlog_cpus), -1).holds(self.need)
        # The pooled sum also counts scraps on different machines, which hold no job.
        given_back = max(Amount().plus(added, -1).holds(self.need), 0)
        return min(pooled, self.idle + given_back, self.capacity)


def _whole(machine: Machine) -> Amount:
    return Amount(machine.cpus, machine.memory_bytes or _UNLIMITED, sum(machine.gpus.values()))


def _free(machine: Machine) -> Amount:
    memory = _whole(machine).memory if machine.free_memory_bytes is None else machine.free_memory_bytes
    return Amount(machine.free_cpus, memory, machine.free_gpus)


def _jobs_on(machines: list[Machine], layout: Layout, *, empty: bool) -> int:
    parts = []
    for machine in machines:
        cpus = machine.cpus if layout.exclusive else layout.cpus_per_node
        part = Amount(cpus, layout.memory_per_node or 0, layout.gpus_per_node)
        parts.append(max((_whole if empty else _free)(machine).holds(part), 0))
    return sum(parts) // layout.nodes if sum(map(bool, parts)) >= layout.nodes else 0
