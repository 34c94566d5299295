"""What a Slurm cluster has, from scontrol's `Key=value` records, which keep their form across versions."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import islice, product

from broker.adapters.base import UnsoundReplyError
from broker.adapters.replies import clock_seconds, complaint, integer, real, task_count, whole_output
from broker.model.inventory import Inventory, Machine, MachineState, Maintenance, Queue, canonical_arch
from broker.model.native import Reply
from broker.model.sites import SiteSettings
from broker.model.units import MIB

COMMANDS = {
    "nodes": "scontrol --all --details --oneliner show node",
    "partitions": "scontrol --all --oneliner show partition",
    "backlog": "SLURM_BITSTR_LEN=0 squeue --all --noheader --states=PENDING --format='%i|%P|%C|%r'",
    "config": "scontrol show config | grep -E '^(MaxArraySize|SchedulerParameters|SLURM_VERSION) '",
    "reservations": "SLURM_TIME_FORMAT=%s scontrol --oneliner show reservation",
    "groups": "id -Gn",
    # The database is asked only where the answer matters.
    "accounts": "scontrol --all show partition | grep -E 'DenyAccounts=|AllowAccounts='"
    " | grep -qv 'Accounts=ALL '"
    ' && sacctmgr --noheader --parsable2 show associations user="$(id -un)" format=account',
}

Record = dict[str, str]

_DOWN = {"DOWN", "ERROR", "FAIL", "FUTURE", "INVAL", "INVALID_REG", "NOT_RESPONDING", "UNKNOWN", "*"}
_DRAINING = {"DRAIN", "DRAINED", "DRAINING", "MAINT", "MAINTENANCE", "RESERVED", "REBOOT_ISSUED"}
# Pending jobs that would not take a CPU if one came free.
_MOST_HOSTS = 200_000
_NOT_COMPETING = re.compile("Held|held|Dependency|BeginTime|JobArrayTaskLimit|^(QOS|Assoc|Partition)")


def parse(replies: Mapping[str, Reply], site: SiteSettings) -> Inventory:
    nodes = _records(replies["nodes"], "NodeName")
    members = defaultdict(list)
    for node in nodes:
        for name in node.get("Partitions", "").split(","):
            members[name].append(node["NodeName"])
    groups, accounts = (set(replies[name].stdout.split()) for name in ("groups", "accounts"))
    jobs, cpus = _backlog(replies["backlog"])
    queues, warnings = [], []
    for partition in _records(replies["partitions"], "PartitionName"):
        name = partition["PartitionName"]
        if name not in site.queues and (bar := _bar(partition, groups, accounts)):
            warnings.append(f"partition {name} is left out: {bar}. List it under `queues` to use it anyway")
        else:
            queues.append(_queue(partition, tuple(members[name]), jobs[name], cpus[name]))
    usable = {name for queue in queues for name in queue.machines}
    gpu_resource = site.gpu_resource or "gpu"
    config = dict(re.findall(r"(\w+) *= *([^,\s]+)", replies["config"].stdout))
    return Inventory(
        queues=tuple(queues),
        machines=tuple(_machine(node, gpu_resource) for node in nodes if node["NodeName"] in usable),
        maintenance=_maintenance(replies["reservations"]),
        version=config.get("SLURM_VERSION"),
        max_array_size=_max_array_size(replies["config"].stdout),
        warnings=tuple(warnings),
    )


def _records(reply: Reply, first_key: str) -> list[Record]:
    records = []
    for line in whole_output(reply, "scontrol").split("\n"):
        if line.startswith(f"{first_key}="):
            parts = [part.rstrip() for part in re.split(r"(?:^| )(\w+)=", line)[1:]]
            # Free text, such as a drain reason, comes late and may look like a key: the first one counts.
            records.append(dict(reversed(list(zip(parts[::2], parts[1::2], strict=True)))))
    if not records:
        raise UnsoundReplyError(f"scontrol listed no {first_key}: {complaint(reply)}")
    return records


def _names(record: Record, key: str) -> list[str]:
    text = record.get(key, "")
    return [] if text in ("", "(null)", "ALL") else text.split(",")


def _bar(partition: Record, groups: set[str], accounts: set[str]) -> str | None:
    """Why this user cannot, or is not meant to, submit there."""
    for key, meaning in (
        ("Hidden", "is hidden"),
        ("RootOnly", "is for root"),
        ("ReqResv", "needs a reservation"),
    ):
        if partition.get(key) == "YES":
            return f"it {meaning}"
    for key, own in (("AllowGroups", groups), ("AllowAccounts", accounts)):
        if own and (allowed := _names(partition, key)) and own.isdisjoint(allowed):
            return f"it has {key}={partition[key]}"
    if accounts and accounts.issubset(_names(partition, "DenyAccounts")):
        return f"it has DenyAccounts={partition['DenyAccounts']}"
    return None


def _queue(partition: Record, machines: tuple[str, ...], pending_jobs: int, pending_cpus: int) -> Queue:
    state = partition.get("State", "UP")
    return Queue(
        name=partition["PartitionName"],
        machines=machines,
        is_default=partition.get("Default") == "YES",
        closed=None if state == "UP" else f"the partition's state is {state}",
        max_walltime_s=clock_seconds(partition.get("MaxTime")),
        default_walltime_s=clock_seconds(partition.get("DefaultTime")),
        max_nodes=integer(partition.get("MaxNodes")),
        max_memory_per_node=(integer(partition.get("MaxMemPerNode")) or 0) * MIB or None,
        pending_jobs=pending_jobs,
        pending_cpus=pending_cpus,
    )


def _machine(node: Record, gpu_resource: str) -> Machine:
    def count(key: str) -> int:
        return integer(node.get(key)) or 0

    flags = set(re.findall(r"\w+|\*", node.get("State", "")))
    state = (
        MachineState.DOWN
        if flags & _DOWN
        else MachineState.DRAINING
        if flags & _DRAINING
        else MachineState.UP
    )
    is_up = state is MachineState.UP
    cpus = count("CPUEfctv") or count("CPUTot")  # CPUEfctv is new in 22.05
    # RealMemory is 1 where the site does not schedule memory.
    memory = (count("RealMemory") - count("MemSpecLimit")) * MIB if count("RealMemory") > 1 else None
    gpus = _gpus(node.get("Gres", ""), gpu_resource)
    free_gpus = gpus.total() - _gpus(node.get("GresUsed", ""), gpu_resource).total()
    system, release, *_ = [*node.get("OS", "").replace("N/A", "").split(), "", ""]
    return Machine(
        name=node["NodeName"],
        state=state,
        cpus=cpus,
        free_cpus=max(0, cpus - count("CPUAlloc")) if is_up else 0,
        memory_bytes=memory,
        free_memory_bytes=memory and max(0, memory - count("AllocMem") * MIB),
        gpus=dict(gpus),
        free_gpus=max(0, free_gpus) if is_up else 0,
        features=tuple(_names(node, "AvailableFeatures")),
        arch=canonical_arch(node["Arch"]) if "Arch" in node else None,
        os=system.lower() or None,
        os_version=release or None,
        sockets=count("Sockets") or None,
        cores_per_socket=count("CoresPerSocket") or None,
        threads_per_core=count("ThreadsPerCore") or None,
        load=real(node.get("CPULoad")),
    )


def _gpus(gres: str, resource: str) -> Counter[str]:
    """Counts by type in `gpu:a100:2(S:0-1),gpu:1,mps:200`."""
    gpus: Counter[str] = Counter()
    for item in re.sub(r"\([^)]*\)", "", gres).split(","):
        name, *details = item.split(":")
        if name == resource:
            number = int(details.pop()) if details and re.fullmatch(r"\d{1,18}", details[-1]) else 1
            gpus[next((word for word in details if word != "no_consume"), "")] += number
    return +gpus


def _backlog(reply: Reply) -> tuple[Counter[str], Counter[str]]:
    """Jobs and CPUs waiting in each partition."""
    jobs: Counter[str] = Counter()
    cpus: Counter[str] = Counter()
    for id, partitions, size, why in re.findall(
        r"^(\d[^|]*)\|([^|]*)\|(\d{1,18})\|(.*)", reply.stdout, re.MULTILINE
    ):
        if not _NOT_COMPETING.search(why):
            tasks = task_count(id.partition("_")[2])
            for partition in partitions.split(","):
                jobs[partition] += tasks
                cpus[partition] += tasks * int(size)
    return jobs, cpus


def _maintenance(reply: Reply) -> tuple[Maintenance, ...]:
    """A site may keep its reservations private; the inventory is of use without them."""
    found = _records(Reply(0, reply.stdout), "ReservationName") if "ReservationName=" in reply.stdout else []
    return tuple(
        Maintenance(name=each["ReservationName"], start=start, end=end, machines=_hosts(each["Nodes"]))
        for each in found
        if "MAINT" in _names(each, "Flags") and each.get("Nodes", "(null)") not in ("", "(null)")
        if (start := integer(each.get("StartTime"))) and (end := integer(each.get("EndTime")))
    )


def _hosts(hostlist: str) -> tuple[str, ...]:
    """The names in `login,rack[1-2]n[01-16,20]`."""

    def numbers(ranges: str) -> list[str]:
        spans = re.findall(r"(\d{1,18})(?:-(\d{1,18}))?", ranges)
        every = (str(n).zfill(len(low)) for low, high in spans for n in range(int(low), int(high or low) + 1))
        return list(islice(every, _MOST_HOSTS))

    names: list[str] = []
    for pattern in re.findall(r"(?:[^,[]|\[[^]]*\])+", hostlist):
        pieces = enumerate(re.split(r"[][]", pattern))
        parts = product(*(numbers(piece) if at % 2 else [piece] for at, piece in pieces))
        names += map("".join, islice(parts, _MOST_HOSTS - len(names)))
    return tuple(names)


def _max_array_size(config: str) -> int | None:
    # MaxArraySize is one more than the highest index, and ours start at 1.
    limits = [int(size) - 1 for size in re.findall(r"MaxArraySize *= *(\d{1,18})", config)]
    limits += map(int, re.findall(r"max_array_tasks=(\d{1,18})", config))
    return max(1, min(limits)) if limits else None
