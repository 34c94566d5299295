"""Read a Slurm cluster's inventory from scontrol's `Key=value` records, which are stable across versions."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice, product

from msgspec.structs import replace

from broker.adapters import slurm_access
from broker.adapters.base import UnsoundReplyError
from broker.adapters.replies import clock_seconds, complaint, integer, real, task_count, whole_output
from broker.adapters.slurm_access import Record, names
from broker.model.inventory import Inventory, Machine, MachineState, Maintenance, Queue, canonical_arch
from broker.model.native import Reply
from broker.model.sites import SiteSettings
from broker.model.units import MIB

COMMANDS = {
    "nodes": "scontrol --all --details --oneliner show node",
    "partitions": "scontrol --all --oneliner show partition",
    "backlog": "SLURM_BITSTR_LEN=0 squeue --all --noheader --states=PENDING --format='%i|%P|%C|%r'",
    "config": "config=$(scontrol show config)\n"
    'echo "$config" |'
    " grep -E '^(MaxArraySize|SchedulerParameters|SLURM_VERSION|PreemptType|PrivateData) '\n"
    "case $config in *preempt/qos*)\n"
    '    echo "PreemptedQos = $(sacctmgr -nP show qos format=preempt | paste -sd, -)"\n'
    "esac",
    "reservations": "SLURM_TIME_FORMAT=%s scontrol --oneliner show reservation",
    "groups": "id -Gn",
    "accounts": slurm_access.ACCOUNTS_COMMAND,
}

_DOWN = {"DOWN", "ERROR", "FAIL", "FUTURE", "INVAL", "INVALID_REG", "NOT_RESPONDING", "UNKNOWN", "*"}
_DRAINING = {"DRAIN", "DRAINED", "DRAINING", "MAINT", "MAINTENANCE", "RESERVED", "REBOOT_ISSUED"}
_SWITCHED_OFF = {"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"}
_SPOKEN_FOR = {"PLANNED", "BLOCKED"}
_SHARED_GPU_RESOURCES = ("shard", "mps")
_MOST_HOSTS = 200_000
# A job that is pending for one of these reasons would not take a CPU that came free.
_NOT_COMPETING = re.compile("Held|held|Dependency|BeginTime|JobArrayTaskLimit|^(QOS|Assoc|Partition)")


def parse(replies: Mapping[str, Reply], site: SiteSettings) -> Inventory:
    config = dict(re.findall(r"^(\w+) *= *(\S+)", replies["config"].stdout, re.MULTILINE))
    private = names(config, "PrivateData")
    nodes, partitions = _nodes_and_partitions(replies, site, private)
    members = defaultdict(list)
    for node in nodes.values():
        for name in names(node, "Partitions"):
            members[name].append(node["NodeName"])
    groups = set(replies["groups"].stdout.split())
    accounts = slurm_access.lineages(replies["accounts"].stdout, config.get("SLURM_VERSION"))
    preemptible = slurm_access.preemptible(partitions, members, config)
    jobs, cpus = _backlog(replies["backlog"])
    known = {name: _machine(node, site.gpu_resource or "gpu") for name, node in nodes.items()}
    queues, warnings = [], []
    for partition in partitions:
        name = partition["PartitionName"]
        if name not in site.queues and (
            access_problem := slurm_access.access_problem(partition, groups, accounts)
        ):
            warnings.append(
                f"partition {name} is left out: {access_problem}. List it under `queues` to use it anyway"
            )
            continue
        described = {} if members[name] else _described_machines(name, site)
        known |= described
        queue = replace(
            _queue(partition, [nodes[each] for each in members[name]]),
            machines=tuple(members[name] or described),
            pending_jobs=jobs[name],
            pending_cpus=cpus[name],
            hides_backlog="jobs" in private,
            preemptible=name in preemptible,
        )
        queues.append(queue)
        if not queue.schedules_memory:
            warnings.append(f"partition {name} does not schedule memory (RealMemory=1), so jobs ask for none")
    usable = {name for queue in queues for name in queue.machines}
    return Inventory(
        queues=tuple(queues),
        machines=tuple(machine for name, machine in known.items() if name in usable),
        maintenance=_maintenance(replies["reservations"]),
        version=config.get("SLURM_VERSION"),
        max_array_size=_max_array_size(replies["config"].stdout),
        warnings=tuple(warnings),
    )


def _nodes_and_partitions(
    replies: Mapping[str, Reply], site: SiteSettings, private: Sequence[str]
) -> tuple[dict[str, Record], list[Record]]:
    """Where PrivateData denies a listing, the config has to stand in for it."""

    def is_denied(listing: str) -> bool:
        return listing in private and "permission denied" in complaint(replies[listing])

    if not is_denied("nodes") and not is_denied("partitions"):
        nodes = {node["NodeName"]: node for node in _records(replies["nodes"], "NodeName")}
        return nodes, _records(replies["partitions"], "PartitionName")
    described = [name for name in site.queues if site.for_queue(name).machines]
    if is_denied("partitions") and described:
        return {}, [{"PartitionName": name} for name in described]
    if not is_denied("partitions") and (described or site.machines):
        return {}, _records(replies["partitions"], "PartitionName")
    raise UnsoundReplyError(
        f"Slurm does not list what it has (PrivateData={','.join(private)}); describe each partition under "
        f"[sites.{site.title}.queues.NAME], as in machines = {{ count = 100, cpus = 64 }}"
    )


def _described_machines(queue: str, site: SiteSettings) -> dict[str, Machine]:
    """Nothing is known to be free on them, so jobs are queued there as on a full partition."""
    if not (each := site.for_queue(queue).machines):
        return {}
    gpus = {"": each.gpus} if each.gpus else {}
    return {
        name: Machine(name=name, cpus=each.cpus, free_cpus=0, memory_bytes=each.memory, gpus=gpus)
        for name in (f"{queue}-{number}" for number in range(1, each.count + 1))
    }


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


def _queue(partition: Record, nodes: Sequence[Record]) -> Queue:
    state = partition.get("State", "UP")
    return Queue(
        name=partition["PartitionName"],
        machines=tuple(node["NodeName"] for node in nodes),
        is_default=partition.get("Default") == "YES",
        closed=None if state == "UP" else f"the partition's state is {state}",
        max_walltime_s=clock_seconds(partition.get("MaxTime")),
        default_walltime_s=clock_seconds(partition.get("DefaultTime")),
        max_nodes=integer(partition.get("MaxNodes")),
        max_memory_per_node=(integer(partition.get("MaxMemPerNode")) or 0) * MIB or None,
        # From Slurm 26.05, `Exclusive` says what `OverSubscribe` did.
        whole_nodes=partition.get("OverSubscribe") == "EXCLUSIVE"
        or partition.get("Exclusive") in ("NODE", "TOPO"),
        schedules_memory=not nodes or any(node.get("RealMemory") != "1" for node in nodes),
        boots_nodes=any(_flags(node) & _SWITCHED_OFF for node in nodes),
    )


def _flags(node: Record) -> set[str]:
    flags = set(re.findall(r"\w+|\*", node.get("State", "")))
    # A node that boots does not respond yet, which is no fault.
    return flags - {"NOT_RESPONDING", "*"} if flags & _SWITCHED_OFF else flags


def _machine(node: Record, gpu_resource: str) -> Machine:
    def count(key: str) -> int:
        return integer(node.get(key)) or 0

    flags = _flags(node)
    state = (
        MachineState.DOWN
        if flags & _DOWN
        else MachineState.DRAINING
        if flags & _DRAINING
        else MachineState.UP
    )
    is_ready = state is MachineState.UP and flags.isdisjoint(_SWITCHED_OFF | _SPOKEN_FOR)
    cpus = count("CPUEfctv") or count("CPUTot")  # CPUEfctv is new in 22.05.
    # RealMemory is 1 where the site does not schedule memory.
    memory = (count("RealMemory") - count("MemSpecLimit")) * MIB if count("RealMemory") > 1 else None
    gpus = _gpus(node.get("Gres", ""), gpu_resource)
    free_gpus = gpus.total() - _gpus(node.get("GresUsed", ""), gpu_resource).total()
    system, release, *_ = [*node.get("OS", "").replace("N/A", "").split(), "", ""]
    return Machine(
        name=node["NodeName"],
        state=state,
        cpus=cpus,
        free_cpus=max(0, cpus - count("CPUAlloc")) if is_ready else 0,
        memory_bytes=memory,
        free_memory_bytes=memory and max(0, memory - count("AllocMem") * MIB),
        gpus=dict(gpus),
        free_gpus=max(0, free_gpus - _shared_gpus(node, gpus.total())) if is_ready else 0,
        features=tuple(names(node, "AvailableFeatures")),
        arch=canonical_arch(node["Arch"]) if "Arch" in node else None,
        os=system.lower() or None,
        os_version=release or None,
        sockets=count("Sockets") or None,
        cores_per_socket=count("CoresPerSocket") or None,
        threads_per_core=count("ThreadsPerCore") or None,
        load=real(node.get("CPULoad")),
    )


def _gpus(gres: str, resource: str) -> Counter[str]:
    """Count the GPUs of each type in `gpu:a100:2(S:0-1),gpu:1,mps:200`."""
    gpus: Counter[str] = Counter()
    for item in re.sub(r"\([^)]*\)", "", gres).split(","):
        name, *details = item.split(":")
        if name == resource:
            number = int(details.pop()) if details and re.fullmatch(r"\d{1,18}", details[-1]) else 1
            gpus[next((word for word in details if word != "no_consume"), "")] += number
    return +gpus


def _shared_gpus(node: Record, gpus: int) -> int:
    """Count the GPUs that serve a shard, and so cannot be had whole."""
    used, taken = node.get("GresUsed", ""), 0
    for resource in _SHARED_GPU_RESOURCES:
        # Newer versions give each card's share, as in `shard:a100:3(2/4,1/4,0/4)`.
        if cards := ",".join(re.findall(rf"\b{resource}:[^(,]*\(([^)]*/\d+)\)", used)):
            taken += len(re.findall(r"\b[1-9]\d*/", cards))
        elif offered := _gpus(node.get("Gres", ""), resource).total():
            taken += -(-_gpus(used, resource).total() * gpus // offered)
    return taken


def _backlog(reply: Reply) -> tuple[Counter[str], Counter[str]]:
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
    """A failed reply is ignored, because a site may keep its reservations private."""
    found = _records(Reply(0, reply.stdout), "ReservationName") if "ReservationName=" in reply.stdout else []
    return tuple(
        Maintenance(name=each["ReservationName"], start=start, end=end, machines=_hosts(each["Nodes"]))
        for each in found
        if "MAINT" in names(each, "Flags") and each.get("Nodes", "(null)") not in ("", "(null)")
        if (start := integer(each.get("StartTime"))) and (end := integer(each.get("EndTime")))
    )


def _hosts(hostlist: str) -> tuple[str, ...]:
    """Expand a host list such as `login,rack[1-2]n[01-16,20]`."""

    def numbers(ranges: str) -> list[str]:
        spans = re.findall(r"(\d{1,18})(?:-(\d{1,18}))?", ranges)
        every = (str(n).zfill(len(low)) for low, high in spans for n in range(int(low), int(high or low) + 1))
        return list(islice(every, _MOST_HOSTS))

    hosts: list[str] = []
    for pattern in re.findall(r"(?:[^,[]|\[[^]]*\])+", hostlist):
        pieces = enumerate(re.split(r"[][]", pattern))
        parts = product(*(numbers(piece) if at % 2 else [piece] for at, piece in pieces))
        hosts += map("".join, islice(parts, _MOST_HOSTS - len(hosts)))
    return tuple(hosts)


def _max_array_size(config: str) -> int | None:
    # MaxArraySize is one more than the highest index, and broker's indices start at 1.
    limits = [int(size) - 1 for size in re.findall(r"MaxArraySize *= *(\d{1,18})", config)]
    limits += map(int, re.findall(r"max_array_tasks=(\d{1,18})", config))
    return max(1, min(limits)) if limits else None
