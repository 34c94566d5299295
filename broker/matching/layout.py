"""Spread a job's tasks over a queue's machines."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain

from msgspec.structs import replace

from broker.model.inventory import Machine, Machines, Queue
from broker.model.resources import Layout, Resources
from broker.model.units import format_size, plural

_SLICE = re.compile(r"\dg\.\d+gb", re.IGNORECASE)  # An example is `nvidia_a100_3g.20gb`.


class MisfitError(Exception):
    """The job can never run on this queue. The message says why."""


def lay_out(
    resources: Resources, queue: Queue, machines: Machines, *, name_hosts: bool
) -> tuple[Layout, Machines]:
    """Return the layout on the fewest nodes that works, and the machines that can hold one node's part."""
    if not machines:
        raise MisfitError("it has no machines")
    machines, gpu_type = _equipped(resources, machines)
    first_misfit = None
    for nodes in _node_counts(resources, machines):
        tasks_per_node = resources.tasks_per_node or -(-resources.task_count // nodes)
        memory = max(resources.memory_per_node or 0, -(-(resources.memory_total or 0) // nodes))
        try:
            able = _large_enough(machines, tasks_per_node * (resources.cpus_per_task or 1), memory)
            _check_node_count(nodes, len(able), queue)
        except MisfitError as misfit:
            first_misfit = first_misfit or misfit
            continue
        layout = Layout(
            nodes=nodes,
            tasks=resources.task_count,
            tasks_per_node=tasks_per_node,
            cpus_per_task=resources.cpus_per_task or 1,
            memory_per_node=memory or None,
            gpus_per_node=resources.gpus_per_node or 0,
            gpu_type=gpu_type,
            walltime_s=resources.walltime_s,
            exclusive=resources.exclusive,
            features=resources.features,
            hosts=tuple(machine.name for machine in able) if name_hosts else (),
        )
        return layout, able
    raise first_misfit or AssertionError("there is always one node count to try")


def _node_counts(resources: Resources, machines: Machines) -> Iterable[int]:
    """A single node is always tried, because its misfit is the one that is reported."""
    if resources.node_count:
        return [resources.node_count]
    most_tasks = max(machine.cpus for machine in machines.kinds) // (resources.cpus_per_task or 1)
    fewest = -(-resources.task_count // most_tasks) if most_tasks else len(machines) + 1
    return chain([1], range(max(fewest, 2), min(resources.task_count, len(machines)) + 1))


def _equipped(resources: Resources, machines: Machines) -> tuple[Machines, str | None]:
    """Return the machines with the features and GPUs, and the site's spelling of the GPU type."""
    for feature in resources.features:
        if not (machines := _with_feature(machines, feature)):
            raise MisfitError(f"no machine has the feature {feature}")
    if not (count := resources.gpus_per_node):
        return machines, None
    types = sorted(
        {kind for machine in machines.kinds for kind in machine.gpus}, key=lambda kind: (len(kind), kind)
    )
    wanted = resources.gpu_type
    gpu_type = wanted and next((kind for kind in types if _names_type(wanted, kind)), wanted)
    if able := machines.of_kinds(lambda machine: _gpus(machine, gpu_type) >= count):
        return able, gpu_type
    asked = plural(count, f"{wanted} GPU" if wanted else "GPU")
    best = max(machines.kinds, key=lambda machine: _gpus(machine, None)).gpus
    present = ", ".join(plural(number, f"{kind} GPU".strip()) for kind, number in best.items())
    raise MisfitError(f"the job needs {asked} on a node, and the best machine has {present or 'none'}")


def _with_feature(machines: Machines, feature: str) -> Machines:
    return machines.of_kinds(lambda machine: feature in machine.features)


def _names_type(wanted: str, kind: str) -> bool:
    """`a100` names `nvidia_a100` and `A100-80GB`, but `a10` does not."""

    def padded(text: str) -> str:
        return "-" + "".join(letter if letter.isalnum() else "-" for letter in text.lower()) + "-"

    return padded(wanted) in padded(kind)


def _gpus(machine: Machine, gpu_type: str | None) -> int:
    return machine.gpus.get(gpu_type, 0) if gpu_type else sum(machine.gpus.values())


def _large_enough(machines: Machines, cpus: int, memory: int) -> Machines:
    wide = machines.of_kinds(lambda machine: machine.cpus >= cpus)
    if not wide:
        most = max(machine.cpus for machine in machines.kinds)
        raise MisfitError(f"the job needs {cpus} CPUs on a node, and the largest machine has {most}")
    able = wide.of_kinds(lambda machine: machine.memory_bytes is None or machine.memory_bytes >= memory)
    if not able:
        largest = format_size(max(machine.memory_bytes or 0 for machine in wide.kinds))
        raise MisfitError(
            f"the job needs {format_size(memory)} on a node, and the largest machine has {largest}"
        )
    return able


def _check_node_count(nodes: int, able: int, queue: Queue) -> None:
    if nodes > able:
        raise MisfitError(f"the job needs {nodes} nodes, and only {able} would do")
    if queue.max_nodes and nodes > queue.max_nodes:
        raise MisfitError(f"the job needs {nodes} nodes, and the limit is {queue.max_nodes}")


def whole_cards(
    resources: Resources, machines: Machines, *, queue_is_named: bool
) -> tuple[Resources, Machines]:
    """Hide MIG slices, which a scheduler counts as GPUs, unless the job names one or a queue of them."""
    if not resources.gpus_per_node or _SLICE.search(resources.gpu_type or ""):
        return resources, machines
    kinds = {kind for machine in machines.kinds for kind in machine.gpus}
    slices = sorted(filter(_SLICE.search, kinds))
    if not slices or (queue_is_named and len(slices) == len(kinds)):
        return resources, machines
    if len(slices) == len(kinds):
        raise MisfitError(f"it has only slices of GPUs; name one as the GPU type, such as {slices[0]}")
    whole = Machines(
        replace(each, gpus={kind: count for kind, count in each.gpus.items() if kind not in slices})
        for each in machines
    )
    # Without a type the scheduler could still choose a slice, so the most plentiful card is named.
    cards = Counter(
        kind for each in whole for kind, count in each.gpus.items() if count >= resources.gpus_per_node
    )
    usual = next((kind for kind, _ in cards.most_common() if kind), None)
    return replace(resources, gpu_type=resources.gpu_type or usual), whole
