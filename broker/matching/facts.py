"""The variables of `--requires` and `--rank`, for one machine of one queue. Sizes are in MiB."""

from collections.abc import Callable, Collection
from operator import attrgetter
from typing import TypeVar

from broker.model.inventory import Machine, Machines, Queue
from broker.model.sites import Attribute, SiteSettings
from broker.model.units import MIB

NO_LIMIT = 2**31 - 1

Result = TypeVar("Result")

# These are other names for facts: first short ones for use with sizes, then GridWay's.
_SYNONYMS = {
    "memory": "memory_mb",
    "free_memory": "free_memory_mb",
    "disk": "disk_mb",
    "os_name": "os",
    "cpu_smp": "cpus",
    "size_mem_mb": "memory_mb",
    "free_mem_mb": "free_memory_mb",
    "size_disk_mb": "disk_mb",
    "free_disk_mb": "disk_mb",
    "queue_name": "queue",
    "nodecount": "queue_cpus",  # GridWay's nodes are job slots.
    "queue_nodecount": "queue_cpus",
    "queue_freenodecount": "queue_free_cpus",
}
_GRIDWAY_SCHEDULERS = {"direct": "fork", "gridengine": "sge", "htcondor": "condor", "torque": "pbs"}

_CHANGING = {
    *("free_cpus", "free_memory_mb", "free_gpus", "load"),
    *("queue_free_cpus", "pending_jobs", "pending_cpus", "cpu_free", "queue_status"),
}
# A requirement that fails on one of these may hold later: it means "not now" rather than "never".
CHANGING_FACTS = frozenset(_CHANGING | {name for name, fact in _SYNONYMS.items() if fact in _CHANGING})


_OF_MACHINE: dict[str, Callable[[Machine], Attribute | None]] = {
    **{
        name: attrgetter(name)
        for name in (
            *("arch", "os", "os_version", "cpus", "free_cpus", "free_gpus", "load"),
            *("sockets", "cores_per_socket", "threads_per_core"),
        )
    },
    "machine": attrgetter("name"),
    "hostname": attrgetter("name"),
    "memory_mb": lambda machine: _in_mib(machine.memory_bytes),
    "free_memory_mb": lambda machine: _in_mib(machine.free_memory_bytes),
    "virtual_memory_mb": lambda machine: _in_mib(machine.virtual_memory_bytes),
    "gpus": lambda machine: sum(machine.gpus.values()),
    "gpu_type": lambda machine: ",".join(sorted(filter(None, machine.gpus))),
    "features": lambda machine: ",".join(machine.features),
    "cpu_free": lambda machine: 100 * machine.free_cpus // max(machine.cpus, 1),
}

# Machines of one kind agree on these facts.
_OF_KIND = {"arch", "os", "cpus", "memory_mb", "gpus", "gpu_type", "features"}


class QueueFacts:
    """The facts of one queue's machines. A fact that the site does not report is left out."""

    def __init__(
        self, site: SiteSettings, scheduler: str, queue: Queue, members: Machines, user: str | None = None
    ) -> None:
        self._stated = {name.lower(): value for name, value in site.attributes.items()}
        self._common = (
            {"site": site.title, "scheduler": scheduler}
            | ({"user": user} if user else {})
            | _of_queue(queue, members)
            | _of_gridway(site, scheduler, queue)
        )

    def evaluate(
        self, question: Callable[[dict[str, Attribute]], Result], names: Collection[str], machines: Machines
    ) -> list[Result]:
        """Answer the question for each machine. It is asked once for those that agree on the named facts."""
        by_kind = all(
            fact in _OF_KIND for name in names if (fact := _SYNONYMS.get(name, name)) in _OF_MACHINE
        )
        asked = Machines(machines.kinds) if by_kind else machines
        columns = {name: self._column(name, asked) for name in names}
        rows = list(zip(*columns.values(), strict=True)) or [()] * len(asked)
        answers = {
            row: question({name: fact for name, fact in zip(columns, row, strict=True) if fact is not None})
            for row in set(rows)
        }
        results = list(map(answers.__getitem__, rows))
        return machines.spread(results) if by_kind else results

    def is_reported(self, name: str, machines: Machines) -> bool:
        return any(fact is not None for fact in self._column(name, machines))

    def _column(self, name: str, machines: Machines) -> list[Attribute | None]:
        """Return one fact of each machine. A machine's features fill in for facts that it lacks."""
        fact = name if name in self._stated else _SYNONYMS.get(name, name)
        if (value := self._stated.get(fact, self._common.get(fact))) is not None:
            return [value] * len(machines)
        column = list(map(_OF_MACHINE.get(fact, lambda _: None), machines))
        named = {each for kind in machines.kinds for each in kind.features if each.lower() in (name, fact)}
        if not named:
            return column
        return [
            True if value is None and not named.isdisjoint(machine.features) else value
            for value, machine in zip(column, machines, strict=True)
        ]


def _of_queue(queue: Queue, machines: Machines) -> dict[str, Attribute | None]:
    slots = queue.slots or NO_LIMIT
    return {
        "queue": queue.name,
        "queue_machines": len(machines),
        "queue_cpus": min(machines.cpus, slots),
        "queue_free_cpus": min(machines.free[0], slots),
        "max_walltime_s": queue.max_walltime_s or NO_LIMIT,
        "pending_jobs": queue.pending_jobs,
        "pending_cpus": queue.pending_cpus,
    }


def _of_gridway(site: SiteSettings, scheduler: str, queue: Queue) -> dict[str, Attribute | None]:
    """Return those of GridWay's variables that are not just another name for one of ours."""
    kind = _GRIDWAY_SCHEDULERS.get(scheduler, scheduler)
    minutes = queue.max_walltime_s // 60 if queue.max_walltime_s else NO_LIMIT
    return {
        "hostname": site.host[0] if site.host else None,
        "lrms_type": kind,
        "lrms_name": f"jobmanager-{kind}",
        "fork_name": "jobmanager-fork",
        "queue_status": "closed" if queue.closed else "active",
        "queue_dispatchtype": "immediate" if scheduler == "direct" else "batch",
        "queue_maxtime": minutes,
        "queue_maxcputime": minutes,
        "queue_maxcount": queue.max_cpus or NO_LIMIT,
        "queue_maxrunningjobs": queue.slots or NO_LIMIT,
        "queue_maxjobsinqueue": site.max_queued,
    }


def _in_mib(size: int | None) -> int | None:
    return None if size is None else size // MIB
