"""What a site sees of a daemon with 10 jobs, and of one with 10,000.

Slurm's commands are counted on the lab's login node. The real Slurm gets a stream of short jobs, four at a
time. The stand-in holds all 10,000 at once. The settings are the defaults.
"""

import time
from collections import Counter
from contextlib import ExitStack

from broker.model.spec import JobSpec
from tests.bench.scale.measuring import figure, row, verdict
from tests.bench.scale.standins import commands_in, endless_site, installed
from tests.lab import lab
from tests.system.harness import open_directory, running

FEW, MANY = 10, 10_000
MINUTES, SETTLE_S = 5, 60
KINDS = {"squeue --me": "status queries", "sacct ": "history queries", "sbatch": "sbatch"}
INVENTORY = "inventory queries"


def run(size):
    minutes, cases = MINUTES * size, [(slurm, jobs) for slurm in ("real", "stand-in") for jobs in (FEW, MANY)]
    with open_directory() as directory, ExitStack() as daemons:
        homes = [directory / f"{slurm}-{jobs}" for slurm, jobs in cases]
        brokers = [_start(daemons, home, *case) for home, case in zip(homes, cases, strict=True)]
        time.sleep(SETTLE_S * size)
        before = [len(_calls(home)) for home in homes]
        time.sleep(60 * minutes)
        calls = [_calls(home) for home in homes]
        there = [
            sum(each.metric("broker_jobs", state=state) for state in ("queued", "running"))
            for each in brokers
        ]
    counts = [Counter(kind for _, kind in its[start:]) for its, start in zip(calls, before, strict=True)]
    row(f"a minute, over {minutes:g}", *(f"{slurm}, {jobs:,} jobs" for slurm, jobs in cases))
    for kind in (*KINDS.values(), INVENTORY):
        row(f"  {kind}", *(figure(each[kind] / minutes) for each in counts))
    row("logins in all", *(logins := [len({connection for connection, _ in its}) for its in calls]))
    row("jobs at the site in the end", *map(figure, there))
    queries = [(each.total() - each["sbatch"]) / minutes for each in counts]
    verdict(
        "as many queries, but for the timers' phase (at most 1.25x)",
        max(queries) / min(queries),
        at_most=1.25,
    )
    verdict("one login", max(logins), at_most=1)


def _start(daemons, home, slurm, jobs):
    site = lab.site_values("slurm2") | {"spool": str(home / "counted/spool"), "prelude": ":"}
    if slurm == "stand-in":
        site |= endless_site(home / "slurm", MANY)
    site["prelude"] += f"; {commands_in(home / 'counted', 'counted.sh')}"
    if slurm == "real":
        broker = daemons.enter_context(running(home, {"site": site}, scheduling={"max_jobs": 4}))
    else:
        broker = daemons.enter_context(installed(home, {"site": site}))
    job = JobSpec(("sleep", "200" if jobs == FEW else "20"), directory=str(broker.directory))
    broker.client.submit_all([job] * jobs)
    return broker


def _calls(home):
    """The connection and the kind of each."""
    lines = (line.split(" ", 4) for line in (home / "counted/calls").read_text().splitlines())
    return [
        (
            tuple(connection),
            next((kind for start, kind in KINDS.items() if call.startswith(start)), INVENTORY),
        )
        for *connection, call in lines
    ]
