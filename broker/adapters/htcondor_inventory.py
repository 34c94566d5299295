"""Read an HTCondor pool's inventory. A pool has no queues, so its machines are offered as one queue."""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

from broker.adapters.base import UnsoundReplyError
from broker.adapters.replies import complaint, integer, real, whole_output
from broker.model.inventory import Inventory, Machine, MachineState, Queue, canonical_arch
from broker.model.native import Reply
from broker.model.sites import SiteSettings
from broker.model.units import KIB, MIB

POOL = "pool"

Slot = dict[str, str]

_ATTRIBUTES = (
    "Machine State Cpus Memory TotalCpus TotalMemory TotalVirtualMemory TotalLoadAvg Arch OpSys"
    " UtsnameRelease FileSystemDomain GPUs_DeviceName"
)
# A dynamic slot is a job's share of a partitionable one, which already tells what is left.
_NOT_DYNAMIC = "DynamicSlot =!= true"


def _attributes(site: SiteSettings) -> dict[str, str]:
    gpus = site.gpu_resource or "GPUs"
    return {name: name for name in _ATTRIBUTES.split()} | {"GPUs": gpus, "TotalGPUs": f"Total{gpus}"}


def commands(site: SiteSettings) -> dict[str, str]:
    return {
        "slots": f"condor_status -constraint '{_NOT_DYNAMIC}' -af:t {shlex.join(_attributes(site).values())}",
        # Sites invent their features' names, so one whole ad is fetched for each machine.
        "features": f"condor_status -constraint 'SlotID == 1 && {_NOT_DYNAMIC}' -long"
        " | grep -iE '^Machine = |^Has.* = true$|^$'",
        "backlog": "condor_q -allusers -constraint 'JobStatus == 1' -af RequestCpus | sort | uniq -c",
        "config": "condor_config_val FILESYSTEM_DOMAIN CONDOR_VERSION"
        " MAX_JOBS_PER_SUBMISSION MAX_JOBS_PER_OWNER",
    }


def parse(replies: Mapping[str, Reply], site: SiteSettings) -> Inventory:
    config = whole_output(replies["config"], "condor_config_val").split()
    if len(config) < 4:
        raise UnsoundReplyError(f"condor_config_val gave too few values: {complaint(replies['config'])}")
    domain, version, *limits = config[-4:]
    names = _attributes(site)
    slots_of = defaultdict(list)
    for line in whole_output(replies["slots"], "condor_status").split("\n"):
        if len(values := line.split("\t")) == len(names):
            slot = {name: value for name, value in zip(names, values, strict=True) if value != "undefined"}
            slots_of[values[0]].append(slot)
    features = _features(replies["features"].stdout)
    machines = tuple(
        _machine(slots, features.get(name, ()))
        for name, slots in slots_of.items()
        if slots[0].get("FileSystemDomain", "").lower() == domain.lower()
    )
    warnings = []
    if apart := len(slots_of) - len(machines):
        warnings.append(
            f"{apart} of {len(slots_of)} machines share no file system with the login node (their"
            f" FileSystemDomain is not {domain}) and are left out: jobs must be able to read the spool"
        )
    waiting = [
        (int(jobs), integer(cpus) or 1)
        for jobs, cpus in re.findall(r"\b(\d{1,18}) (\S+)", replies["backlog"].stdout)
    ]
    queue = Queue(
        name=POOL,
        machines=tuple(machine.name for machine in machines),
        is_default=True,
        closed=None if machines else "no machine in the pool shares a file system with the login node",
        max_nodes=1,
        pending_jobs=sum(jobs for jobs, _ in waiting),
        pending_cpus=sum(jobs * cpus for jobs, cpus in waiting),
    )
    return Inventory(
        queues=(queue,),
        machines=machines,
        version=version,
        max_array_size=min(filter(None, map(integer, limits)), default=None),
        warnings=tuple(warnings),
    )


def _features(ads: str) -> dict[str, tuple[str, ...]]:
    return {
        name: tuple(re.findall(r"^(\w+) = true$", ad, re.MULTILINE))
        for ad in ads.split("\n\n")
        for name in re.findall(r'^Machine = "(.*)"$', ad, re.MULTILINE)
    }


def _machine(slots: Sequence[Slot], features: tuple[str, ...]) -> Machine:
    def total(name: str) -> int:
        return integer(slots[0].get(name)) or 0

    def free(name: str) -> int:
        return sum(
            integer(slot.get(name)) or 0 for slot in slots if slot.get("State") in ("Unclaimed", "Backfill")
        )

    first = slots[0]
    is_draining = all(slot.get("State") in ("Drained", "Owner") for slot in slots)
    return Machine(
        name=first.get("Machine", ""),
        state=MachineState.DRAINING if is_draining else MachineState.UP,
        cpus=total("TotalCpus"),
        free_cpus=free("Cpus"),
        memory_bytes=total("TotalMemory") * MIB or None,
        free_memory_bytes=free("Memory") * MIB,
        virtual_memory_bytes=total("TotalVirtualMemory") * KIB or None,
        gpus={first.get("GPUs_DeviceName", ""): total("TotalGPUs")} if total("TotalGPUs") else {},
        free_gpus=free("GPUs"),
        features=features,
        arch=canonical_arch(first.get("Arch", "")) or None,
        os=first.get("OpSys", "").lower() or None,
        os_version=first.get("UtsnameRelease"),
        load=real(first.get("TotalLoadAvg")),
    )
