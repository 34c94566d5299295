"""Keep a job that asks for a GPU from being given a MIG slice, which a scheduler counts as one."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from broker.matching.layout import MisfitError
from broker.model.inventory import Machine
from broker.model.resources import Resources

_SLICE = re.compile(r"\dg\.\d+gb", re.IGNORECASE)  # An example is `nvidia_a100_3g.20gb`.


def whole_cards(
    resources: Resources, machines: Sequence[Machine], *, queue_is_named: bool
) -> tuple[Resources, Sequence[Machine]]:
    """Hide the machines' slices, unless the job names a slice or a queue that has nothing else."""
    if not resources.gpus_per_node or _SLICE.search(resources.gpu_type or ""):
        return resources, machines
    kinds = {kind for machine in machines for kind in machine.gpus}
    slices = sorted(filter(_SLICE.search, kinds))
    if not slices or (queue_is_named and len(slices) == len(kinds)):
        return resources, machines
    if len(slices) == len(kinds):
        raise MisfitError(f"it has only slices of GPUs; name one as the GPU type, such as {slices[0]}")
    whole = [
        replace(each, gpus={kind: count for kind, count in each.gpus.items() if kind not in slices})
        for each in machines
    ]
    # Without a type the scheduler could still choose a slice, so the most plentiful card is named.
    cards = Counter(
        kind for each in whole for kind, count in each.gpus.items() if count >= resources.gpus_per_node
    )
    usual = next((kind for kind, _ in cards.most_common() if kind), None)
    return replace(resources, gpu_type=resources.gpu_type or usual), whole
