import pytest

from broker.config.settings import parse_settings
from broker.model.errors import InvalidError
from broker.model.sites import Machines
from broker.model.units import GIB

SLURM = 'scheduler = "slurm"\n'


def site(text):
    return parse_settings(f"[sites.a]\n{text}", "broker.toml").sites["a"]


def test_a_cluster_and_a_queues_machines_are_read():
    found = site(
        f'{SLURM}cluster = "west"\nqueues.gpu.machines = {{ count = 2, cpus = 8, memory = "1G", gpus = 4 }}'
    )
    assert found.cluster == "west"
    assert found.for_queue("gpu").machines == Machines(count=2, cpus=8, memory=GIB, gpus=4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('cluster = "west"', "broker.toml:2: .*only Slurm"),
        ('scheduler = "lsf"\nqueues.q.machines = { count = 1, cpus = 1 }', "only Slurm"),
        (f'{SLURM}cluster = "east,west"', "name one cluster"),
        (f'{SLURM}cluster = "all"', "name one cluster"),
        (f"{SLURM}machines = {{ count = 1 }}", "`cpus` of each"),
    ],
)
def test_what_cannot_work_is_refused(text, message):
    with pytest.raises(InvalidError, match=message):
        site(text)
