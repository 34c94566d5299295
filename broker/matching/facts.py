"""The variables of `--requires` and `--rank`, for one machine of one queue. Sizes are in MiB."""

from collections.abc import Sequence

from broker.model.inventory import Machine, MachineState, Queue
from broker.model.sites import Attribute, SiteSettings
from broker.model.units import MIB

NO_LIMIT = 2**31 - 1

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


def facts_for(
    site: SiteSettings, scheduler: str, queue: Queue, machine: Machine, machines: Sequence[Machine]
) -> dict[str, Attribute]:
    """Return one machine's facts, without those that the site does not report.

    `machines` has all the machines of the queue.
    """
    reported = (
        {"site": site.title, "scheduler": scheduler}
        | _of_machine(machine)
        | _of_queue(queue, machines)
        | _of_gridway(site, scheduler, queue, machine)
    )
    facts: dict[str, Attribute] = {feature.lower(): True for feature in machine.features}
    facts |= {name: value for name, value in reported.items() if value is not None}
    stated = {name.lower(): value for name, value in site.attributes.items()}
    facts |= stated
    return facts | {name: facts[fact] for name, fact in _SYNONYMS.items() if fact in facts} | stated


def _of_machine(machine: Machine) -> dict[str, Attribute | None]:
    return {
        "machine": machine.name,
        "arch": machine.arch,
        "os": machine.os,
        "os_version": machine.os_version,
        "cpus": machine.cpus,
        "free_cpus": machine.free_cpus,
        "sockets": machine.sockets,
        "cores_per_socket": machine.cores_per_socket,
        "threads_per_core": machine.threads_per_core,
        "memory_mb": _in_mib(machine.memory_bytes),
        "free_memory_mb": _in_mib(machine.free_memory_bytes),
        "virtual_memory_mb": _in_mib(machine.virtual_memory_bytes),
        "gpus": sum(machine.gpus.values()),
        "free_gpus": machine.free_gpus,
        "gpu_type": ",".join(sorted(filter(None, machine.gpus))),
        "features": ",".join(machine.features),
        "load": machine.load,
    }


def _of_queue(queue: Queue, machines: Sequence[Machine]) -> dict[str, Attribute | None]:
    slots = queue.slots or NO_LIMIT
    return {
        "queue": queue.name,
        "queue_machines": len(machines),
        "queue_cpus": min(sum(each.cpus for each in machines), slots),
        "queue_free_cpus": min(sum(m.free_cpus for m in machines if m.state is MachineState.UP), slots),
        "max_walltime_s": queue.max_walltime_s or NO_LIMIT,
        "pending_jobs": queue.pending_jobs,
        "pending_cpus": queue.pending_cpus,
    }


def _of_gridway(
    site: SiteSettings, scheduler: str, queue: Queue, machine: Machine
) -> dict[str, Attribute | None]:
    """Return those of GridWay's variables that are not just another name for one of ours."""
    kind = _GRIDWAY_SCHEDULERS.get(scheduler, scheduler)
    minutes = queue.max_walltime_s // 60 if queue.max_walltime_s else NO_LIMIT
    return {
        "hostname": site.host[0] if site.host else machine.name,
        "lrms_type": kind,
        "lrms_name": f"jobmanager-{kind}",
        "fork_name": "jobmanager-fork",
        "cpu_free": 100 * machine.free_cpus // max(machine.cpus, 1),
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
