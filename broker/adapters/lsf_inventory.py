"""Read an LSF cluster's inventory from the wide tables, which cut nothing short."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from broker.adapters.base import UnsoundReplyError
from broker.adapters.replies import integer, whole_output
from broker.model.inventory import Inventory, Machine, MachineState, Queue
from broker.model.native import Reply

COMMANDS = {
    "queues": "bqueues -l",
    "slots": "bhosts -w -X",  # Without -X, a condensed host group is one row.
    "hardware": "lshosts -w",
    "gpus": "bhosts -w -gpu",
    "groups": "bmgroup -w -r",
    "parameters": "bparams -a",
    "version": "lsid",
}

_DOWN = ("unavail", "unreach", "unlicensed", "closed_LIM")
_DRAINING = ("closed_Adm", "closed_Lock", "closed_Wind")
_ARCHES = {"X86_64": "x86_64", "PPC64LE": "ppc64le", "AARCH64": "aarch64", "ARM64": "aarch64"}
_GPU = re.compile(r"(\S*) +\d+ +(\S+) +\S+ +\S+ +(\d+)(?: +\d+){3}\s*")

Row = dict[str, str]


def parse(replies: Mapping[str, Reply]) -> Inventory:
    """Only queues and slots are required, because a site need have no GPUs and no host groups."""
    slots = _table(whole_output(replies["slots"], "bhosts"), "HOST_NAME")
    blocks = re.split(r"^QUEUE: +", whole_output(replies["queues"], "bqueues"), flags=re.MULTILINE)[1:]
    if not (slots and blocks):
        raise UnsoundReplyError("LSF listed no host, or no queue that this account may use")
    hardware = {row["HOST_NAME"]: row for row in _table(replies["hardware"].stdout, "HOST_NAME")}
    gpus = _gpus(replies["gpus"].stdout)
    machines = [
        _machine(row, hardware.get(row["HOST_NAME"], {}), gpus[row["HOST_NAME"]])
        for row in slots
        if row.keys() >= {"STATUS", "MAX", "NJOBS"}
    ]
    groups = {
        row["GROUP_NAME"]: row.get("HOSTS", "") for row in _table(replies["groups"].stdout, "GROUP_NAME", 2)
    }
    version = re.search(r"\d+(\.\d+)+", replies["version"].stdout)
    max_array = re.search(r"MAX_JOB_ARRAY_SIZE = (\d{1,18})", replies["parameters"].stdout)
    names = [machine.name for machine in machines]
    return Inventory(
        queues=tuple(_queue(block, groups, names) for block in blocks if "ONLY_INTERACTIVE" not in block),
        machines=tuple(machines),
        version=version[0] if version else None,
        max_array_size=int(max_array[1]) if max_array else None,
    )


def _table(text: str, first: str, columns: int | None = None) -> list[Row]:
    """Read the rows after the header that starts with `first`. The last column takes the rest of a line."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    start = next((place for place, line in enumerate(lines) if line.split()[0] == first), None)
    if start is None:
        return []
    header = lines[start].split()[:columns]
    return [dict(zip(header, line.split(None, len(header) - 1), strict=False)) for line in lines[start + 1 :]]


def _size(text: str | None) -> int | None:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?)([KMGTP])", text or "")
    return int(float(match[1]) * 1024 * 1024 ** "KMGTP".index(match[2])) if match else None


def _gpus(text: str) -> defaultdict[str, list[tuple[str, bool]]]:
    """List (model, is free) for each host's GPUs. A host is named only on the line of its first GPU."""
    gpus = defaultdict(list)
    host = ""
    for row in filter(None, map(_GPU.fullmatch, text.splitlines())):
        host = row[1] or host
        gpus[host].append((row[2], row[3] == "0"))
    return gpus


def _machine(slots: Row, hardware: Row, gpus: Sequence[tuple[str, bool]]) -> Machine:
    status = slots["STATUS"]
    state = MachineState.DRAINING if status.startswith(_DRAINING) else MachineState.UP
    cpus = integer(slots["MAX"])
    if cpus is None:
        cpus = integer(hardware.get("ncpus")) or 0
    kind = hardware.get("type", "").upper()
    return Machine(
        name=slots["HOST_NAME"],
        cpus=cpus,
        free_cpus=max(cpus - (integer(slots["NJOBS"]) or 0), 0) if status == "ok" else 0,
        state=MachineState.DOWN if status.startswith(_DOWN) else state,
        memory_bytes=_size(hardware.get("maxmem")),
        gpus=dict(Counter(model for model, _ in gpus)),
        free_gpus=sum(free for _, free in gpus) if status == "ok" else 0,
        features=tuple(hardware.get("RESOURCES", "").strip("()").split()),
        arch=next((arch for word, arch in _ARCHES.items() if word in kind), None),  # Sites name the types.
    )


def _queue(block: str, groups: Mapping[str, str], machines: Sequence[str]) -> Queue:
    counts = next(iter(_table(block, "PRIO")), {})
    status = counts.get("STATUS", "of unknown status")
    # Default limits, where there are any, come before the maximum ones.
    limits = block.rpartition("MAXIMUM LIMITS:")[2].partition("DEFAULT LIMITS:")[0]
    minutes = re.search(r"RUNLIMIT\s*\n.*?\b(\d{1,18}(?:\.\d+)?) min(?: of \S+)?\s*$", limits, re.MULTILINE)
    cpus = re.search(r"^ *(?:TASK|PROC)LIMIT\s*\n *(?:\d+ +)*(\d{1,18})\s*$", limits, re.MULTILINE)
    hosts = re.search(r"^HOSTS: +(.*)", block, re.MULTILINE)
    members = _members(hosts[1] if hosts else "all", groups, machines)
    pending = integer(counts.get("PEND")) or 0
    return Queue(
        name=block.partition("\n")[0].strip(),
        machines=tuple(name for name in machines if name in members),
        is_default="This is the default queue" in " ".join(block.split()),
        closed=None if status == "Open:Active" else f"the queue is {status}",
        max_walltime_s=round(float(minutes[1]) * 60) if minutes else None,
        max_cpus=int(cpus[1]) if cpus else None,
        slots=min(filter(None, (integer(counts.get("MAX")), integer(counts.get("JL/U")))), default=None),
        pending_jobs=integer(counts.get("PJOBS")) or pending,
        pending_cpus=pending,
    )


def _members(listed: str, groups: Mapping[str, str], machines: Sequence[str]) -> set[str]:
    """Read `node1 big/+2 ~node7`: hosts, groups (with a slash), preferences and exclusions."""
    members: set[str] = set()
    excluded: set[str] = set()
    for word in listed.split():
        name = re.sub(r"\+\d*|[~/!]", "", word)
        names = groups[name].split() if name in groups else [name]
        (excluded if word.startswith("~") else members).update(
            machines if {"all", "others"} & set(names) else names
        )
    return members - excluded
