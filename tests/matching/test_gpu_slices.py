import pytest

from broker.matching.feasibility import assess_queues
from broker.model.inventory import Inventory, Machine, Queue
from broker.model.resources import Needs, Resources, Shape
from broker.model.sites import SiteSettings

SLICE, CARD = "a100_3g.20gb", "nvidia_a100-sxm4-80gb"
INVENTORY = Inventory(
    queues=(Queue(name="mixed", machines=("cut", "whole")), Queue(name="mig", machines=("cut",))),
    machines=(
        Machine(name="cut", cpus=8, free_cpus=8, gpus={SLICE: 8}),
        Machine(name="whole", cpus=8, free_cpus=8, gpus={CARD: 4}),
    ),
)


def assess(gpu_type, queue=None):
    shape = Shape("me", Resources(gpus_per_node=1, gpu_type=gpu_type), Needs(queue=queue))
    return assess_queues(shape, SiteSettings(name="a"), "slurm", INVENTORY)


@pytest.mark.parametrize("gpu_type", [None, "a100"])
def test_a_job_that_names_no_slice_gets_a_whole_card(gpu_type):
    mixed, mig = assess(gpu_type)
    assert (mixed.layout.gpu_type, [each.name for each in mixed.machines]) == (CARD, ["whole"])
    assert mig.reason == f"it has only slices of GPUs; name one as the GPU type, such as {SLICE}"


def test_a_slice_is_used_when_it_or_its_queue_is_named():
    assert [each.layout.gpu_type for each in assess("3g.20gb")] == [SLICE, SLICE]
    assert [each.name for each in assess(None, queue="mig")[0].machines] == ["cut"]
