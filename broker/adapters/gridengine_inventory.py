"""Read a Grid Engine cluster's inventory. A queue has an instance with its own slots on each of its hosts."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from lxml import etree
from lxml.etree import _Element as Element
from msgspec import Struct

from broker.adapters.base import UnsoundReplyError
from broker.adapters.replies import clock_seconds, complaint, integer, real, task_count, whole_output
from broker.model.inventory import Inventory, Machine, MachineState, Queue, canonical_arch
from broker.model.native import Reply
from broker.model.sites import SiteSettings

_SYSTEMS = {"lx": "linux", "ulx": "linux", "sol": "sunos", "fbsd": "freebsd"}
_UNUSABLE_STATES = set("cdDEosSCu")  # The load alarms `a` and `A` only mean that a host is busy.


class _Resource(Struct):
    kind: str  # The kind is BOOL, INT, MEMORY or the like.
    relation: str
    requestable: str
    consumable: str  # This is NO, or what a request is multiplied by: YES (slots), JOB or HOST.


class _Instance(Struct):
    queue: str
    host: str
    state: str
    slots: int
    used_slots: int
    used_gpus: float
    values: dict[str, str]  # These are the limits, and what is left of each consumable.

    @property
    def is_usable(self) -> bool:
        return _UNUSABLE_STATES.isdisjoint(self.state)


def commands(site: SiteSettings) -> dict[str, str]:
    # All resources would take sixty lines for each instance, so only those that are read are asked for.
    wanted = f" h_rt s_rt {site.memory_resource or 'h_vmem'} {site.gpu_resource or 'gpu'} "
    program = '$3 == "BOOL" || index(wanted, " " $1 " ") { printf "%s%s", comma, $1; comma = "," }'
    names = f"$(qconf -sc | awk -v wanted={shlex.quote(wanted)} {shlex.quote(program)})"
    return {
        "hosts": "qhost -xml",
        "instances": f'qstat -xml -f -r -s r -u \'*\' -U "$(id -un)" -F "{names}"',
        "backlog": "qstat -xml -r -s p -u '*'",
        "resources": "qconf -sc",
        "environments": "qconf -spl",
        "config": "qstat -help | sed -n 1p; qconf -sconf | grep ^max_aj_tasks",
    }


def parse(replies: Mapping[str, Reply], site: SiteSettings) -> Inventory:
    rows = [line.split() for line in replies["resources"].stdout.split("\n") if not line.startswith("#")]
    resources = {row[0]: _Resource(*row[2:6]) for row in rows if len(row) >= 6}
    hosts = {
        _short(host.get("name", "")): {value.get("name", ""): value.text or "" for value in host}
        for host in parse_xml(replies["hosts"], "qhost", "qhost")
    }
    on_host, in_queue = defaultdict(list), defaultdict(list)
    for element in parse_xml(replies["instances"], "qstat", "job_info").iter("Queue-List"):
        instance = _instance(element, site.gpu_resource or "gpu", resources)
        # Skip interactive-only queues.
        if instance.slots and set(element.findtext("qtype", "B")) & set("BP"):
            on_host[instance.host].append(instance)
            in_queue[instance.queue].append(instance)
    machines = {
        name: _machine(instances, hosts.get(_short(name), {}), resources, site)
        for name, instances in on_host.items()
    }
    backlog = _backlog(replies["backlog"], list(in_queue))
    version, _, config = replies["config"].stdout.partition("\n")
    array_limit = re.search(r"max_aj_tasks\s+([1-9]\d{0,17})", config)
    return Inventory(
        queues=tuple(_queue(instances, machines, *backlog) for instances in in_queue.values()),
        machines=tuple(machines.values()),
        version=version.strip() or None,
        max_array_size=int(array_limit[1]) if array_limit else None,
        warnings=tuple(_warnings(site, replies["environments"].stdout.split())),
    )


def parse_xml(reply: Reply, command: str, root: str) -> Element:
    text = whole_output(reply, command)
    start = re.search(rf"<{root}\b", text)
    if not start:
        raise UnsoundReplyError(f"{command} printed no listing: {complaint(reply)}")
    # Control characters in one job's name would make the whole document ill-formed.
    document = re.sub(r"[\x00-\x08\x0b-\x1f]", "?", text[start.start() :])
    try:
        return etree.fromstring(document, etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise UnsoundReplyError(f"the output of {command} is cut off or ill-formed: {error}") from error


def memory_size(text: str | None) -> int | None:
    """Read a size such as `23.5G` as bytes. Capital letters are binary, and small ones decimal."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)([kmgt]?)b?", text or "", re.IGNORECASE | re.ASCII)
    if not match:
        return None
    power: int = " kmgt".index(match[2].lower())
    return int(float(match[1]) * (1000 if match[2].islower() else 1024) ** power)


def _short(host: str) -> str:
    return host.partition(".")[0]


def _instance(element: Element, gpu_resource: str, resources: Mapping[str, _Resource]) -> _Instance:
    queue, _, host = element.findtext("name", "").partition("@")
    by_slot = gpu_resource in resources and resources[gpu_resource].consumable == "YES"
    used_gpus = sum(
        (real(request.text) or 0) * ((integer(job.findtext("slots")) or 1) if by_slot else 1)
        for job in element.iter("job_list")
        for request in job.iter("hard_request")
        if request.get("name") == gpu_resource
    )
    return _Instance(
        queue=queue,
        host=host,
        state=element.findtext("state", ""),
        slots=integer(element.findtext("slots_total")) or 0,
        used_slots=integer(element.findtext("slots_used")) or 0,
        used_gpus=used_gpus,
        values={value.get("name", ""): value.text or "" for value in element.iter("resource")},
    )


def _machine(
    instances: Sequence[_Instance],
    host: Mapping[str, str],
    resources: Mapping[str, _Resource],
    site: SiteSettings,
) -> Machine:
    values = {name: value for instance in instances for name, value in instance.values.items()}
    slots = [instance.slots for instance in instances]
    # Queues overlap on a host's CPUs, unless one of them is allowed more slots than there are CPUs.
    cpus = max(*slots, min(sum(slots), integer(host.get("num_proc")) or 0))
    is_up = any(instance.is_usable for instance in instances)
    is_silent = any("u" in instance.state for instance in instances)
    memory_resource = site.memory_resource or "h_vmem"
    counts_memory = memory_resource in resources and resources[memory_resource].consumable != "NO"
    free_gpus = real(values.get(site.gpu_resource or "gpu")) or 0
    gpus = round(free_gpus + sum(instance.used_gpus for instance in instances))
    platform = re.fullmatch(r"([a-z]+)\d*-(.+)", host.get("arch_string", ""))  # An example is lx26-amd64.
    sockets, cores, threads = (integer(host.get(key)) for key in ("m_socket", "m_core", "m_thread"))
    memory = memory_size(host.get("mem_total"))
    return Machine(
        name=instances[0].host,
        state=MachineState.UP if is_up else MachineState.DOWN if is_silent else MachineState.DRAINING,
        cpus=cpus,
        free_cpus=max(0, cpus - sum(instance.used_slots for instance in instances)) if is_up else 0,
        memory_bytes=memory,
        free_memory_bytes=memory_size(values.get(memory_resource)) if counts_memory else None,
        virtual_memory_bytes=memory and memory + (memory_size(host.get("swap_total")) or 0),
        gpus={"": gpus} if gpus else {},
        free_gpus=int(free_gpus) if is_up else 0,
        features=tuple(name for name, value in values.items() if _is_feature(resources.get(name), value)),
        arch=canonical_arch(platform[2]) if platform else None,
        os=_SYSTEMS.get(platform[1], platform[1]) if platform else None,
        sockets=sockets or None,
        cores_per_socket=cores // sockets if cores and sockets else None,
        threads_per_core=threads // cores if threads and cores else None,
        load=real(host.get("load_avg")),
    )


def _is_feature(resource: _Resource | None, value: str) -> bool:
    if not resource or (resource.kind, resource.relation) != ("BOOL", "==") or resource.requestable == "NO":
        return False
    return value.lower() == "true" or bool(real(value))


def _queue(
    instances: Sequence[_Instance], machines: Mapping[str, Machine], jobs: Counter[str], cpus: Counter[str]
) -> Queue:
    name = instances[0].queue
    usable = [instance for instance in instances if instance.is_usable]
    members = usable or instances
    slots = sum(instance.slots for instance in members)
    limits = [_time_limit(instance) for instance in members]
    states = ", ".join(sorted({instance.state for instance in instances}))
    return Queue(
        name=name,
        machines=tuple(instance.host for instance in members),
        closed=None if usable else f"every instance of the queue is out of use (state {states})",
        max_walltime_s=max(limits) if all(limits) else None,
        slots=slots if slots < sum(machines[instance.host].cpus for instance in members) else None,
        pending_jobs=jobs[name],
        pending_cpus=cpus[name],
    )


def _time_limit(instance: _Instance) -> int:
    """Return 0 if there is no limit."""
    return min(filter(None, (clock_seconds(instance.values.get(key)) for key in ("h_rt", "s_rt"))), default=0)


def _backlog(reply: Reply, queues: Sequence[str]) -> tuple[Counter[str], Counter[str]]:
    """Count the jobs and slots that wait for each queue. A job that names no queue waits for all."""
    jobs: Counter[str] = Counter()
    cpus: Counter[str] = Counter()
    for job in parse_xml(reply, "qstat", "job_info").iter("job_list"):
        if job.findtext("state") in ("qw", "Rq"):
            tasks = task_count(job.findtext("tasks", ""))
            for queue in {
                (asked.text or "").partition("@")[0] for asked in job.iter("hard_req_queue")
            } or queues:
                jobs[queue] += tasks
                cpus[queue] += tasks * (integer(job.findtext("slots")) or 1)
    return jobs, cpus


def _warnings(site: SiteSettings, environments: Sequence[str]) -> Iterator[str]:
    for key, wish in (("parallel_environment", "several CPUs"), ("mpi_environment", "several nodes")):
        if environments and not any(getattr(settings, key) for settings in (site, *site.queues.values())):
            yield f"jobs with {wish} need `{key}`; this site has {', '.join(environments)}"
