"""Slurm's maintenance reservations."""

import re
import secrets
import time

import pytest

from broker.adapters.slurm import Slurm
from broker.matching.feasibility import assess_queues, clear_of
from broker.model.inventory import Maintenance
from broker.model.resources import Needs, Resources, Shape
from broker.model.sites import SiteSettings
from tests.adapters.test_slurm import inventory
from tests.lab import lab

RECORD = (
    "ReservationName={} StartTime=1900000000 EndTime=1900003600 Duration=01:00:00 Nodes={} NodeCnt=2 "
    "Features=(null) PartitionName=(null) Flags={} TRES=cpu=16 Users=root Groups=(null) Accounts=(null) "
    "Licenses=(null) State=INACTIVE BurstBuffer=(null) Watts=n/a MaxStartDelay=(null)\n"
)


def test_only_maintenance_of_machines_counts():
    listing = (
        RECORD.format("spring clean", "login,r[1-2]n[09-10,12]", "MAINT,IGNORE_JOBS,SPEC_NODES")
        + RECORD.format("course", "node1", "SPEC_NODES")
        + RECORD.format("licences", "(null)", "MAINT,ANY_NODES")
    )
    machines = ("login", "r1n09", "r1n10", "r1n12", "r2n09", "r2n10", "r2n12")
    assert inventory(reservations=listing).maintenance == (
        Maintenance(name="spring clean", start=1900000000, end=1900003600, machines=machines),
    )
    assert inventory(reservations="No reservations in the system\n").maintenance == ()


@pytest.mark.lab
def test_broker_holds_back_the_same_jobs_as_slurm():
    """The reservation lies beyond every partition's time limit, so it is in no other test's way."""
    name, start = f"m{secrets.token_hex(4)}", (int(time.time()) // 3600 + 720 + secrets.randbelow(720)) * 3600
    site = SiteSettings(name="slurm2")
    slurm = Slurm(site)

    def local(moment):
        return f"$(date -d @{moment} +%FT%T)"

    made = lab.admin(
        site.name,
        f"scontrol create reservation ReservationName={name} starttime={local(start)} duration=60 "
        "user=root flags=maint,overlap nodes=ALL",
    )
    try:
        assert made.status == 0, made
        replies = {key: lab.ssh(site.name, command) for key, command in slurm.inventory_commands().items()}
        trials = {
            minutes: lab.ssh(
                site.name,
                f"SLURM_TIME_FORMAT=%s sbatch --test-only -p long -t {minutes} --begin={local(start - 7200)} "
                "--wrap true",
            )
            for minutes in (60, 180)
        }
    finally:
        lab.admin(site.name, f"scontrol delete ReservationName={name}")

    found = slurm.parse_inventory(replies)
    windows = [window for window in found.maintenance if window.name == name]
    assert windows == [Maintenance(name=name, start=start, end=start + 3600, machines=("node1", "node2"))]
    for minutes, trial in trials.items():
        shape = Shape("me", Resources(walltime_s=60 * minutes), Needs(queue="long"))
        (candidate,) = assess_queues(shape, site, "slurm", found)
        slurm_delays = int(re.search(r"to start at (\d+)", trial.stderr)[1]) > start
        assert bool(clear_of(candidate, windows, start - 7200).obstacle) == slurm_delays == (minutes == 180)
