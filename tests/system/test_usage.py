"""A job's peak memory and CPU time, as the daemon reports them from real schedulers."""

import pytest

from broker.model.resources import Needs, Resources
from broker.model.units import MIB
from tests.system.harness import lab_site, open_directory, running

pytestmark = [pytest.mark.lab, pytest.mark.slow]

# `dd` holds its buffer while the pipe is full.
HOLD_80_MIB = """dd if=/dev/zero bs=80M count=1 |
until [ -s ../usage ] && read kib _ <../usage && [ "$kib" -ge 81920 ]; do sleep 0.2; done"""


@pytest.mark.parametrize(
    ("site", "pack"), [("slurm", False), ("slurm", True), ("sge", False), ("condor", False)]
)
def test_a_job_that_holds_a_known_amount(tmp_path, site, pack):
    with open_directory() as shared, running(tmp_path, {site: lab_site(site, shared)}) as broker:
        job = broker.sh(HOLD_80_MIB, needs=Needs(pack=pack), resources=Resources(walltime_s=120))
        view = broker.finish(job)
    assert view.state == "done"
    assert 80 * MIB <= view.peak_memory_bytes < 90 * MIB
    assert 0 < view.cpu_seconds < view.attempts[-1].walltime_s
