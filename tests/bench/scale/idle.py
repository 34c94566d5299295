"""A daemon with 100 SSH sites and nothing to do, beside a daemon with one.

Each site is a connection of its own to the lab's sshd and Slurm. A third daemon takes its inventories 12
times as often, so that what grows with them shows within the soak. Lastly, each site is given a job.
"""

import time
from contextlib import ExitStack
from itertools import pairwise

from broker.model.resources import Needs
from tests.bench.scale.measuring import figure, row, spread, verdict
from tests.bench.scale.standins import daemon_of
from tests.cli.driver import until
from tests.lab import lab
from tests.system.harness import open_directory, running

DAEMONS = {"1 site": (1, "60s"), "100 sites": (100, "60s"), "10 sites, hurried": (10, "5s")}
SPANS, SPAN_S = 10, 60
WARM_UP_SPANS = 2
NOISE_MB = 1


def run(size):
    with open_directory() as directory, ExitStack() as stack:
        brokers = {
            name: stack.enter_context(running(directory / str(count), _sites(directory, count, refresh)))
            for name, (count, refresh) in DAEMONS.items()
        }
        for broker in brokers.values():
            until(lambda broker=broker: all(site.cpus for site in broker.client.sites()))
        _soak({name: daemon_of(broker) for name, broker in brokers.items()}, SPAN_S * size)
        assert all(site.state == "up" for broker in brokers.values() for site in broker.client.sites())
        _with_jobs(brokers["100 sites"], SPAN_S * size)


def _sites(directory, count, refresh):
    keys = {"spool": str(directory / "spool"), "refresh": refresh, "submit_args": ["--hold"]}
    return {f"site{n}": lab.site_values("slurm") | keys for n in range(count)}


def _soak(daemons, span_s):
    time.sleep(WARM_UP_SPANS * span_s)
    readings = {name: [] for name in daemons}
    for span in range(SPANS + 1):
        time.sleep(span_s if span else 0)
        for name, each in daemons.items():
            readings[name].append((each.cpu_s(), each.megabytes(), each.descriptors()))
    cpu, memory, descriptors = (
        {name: [each[at] for each in its] for name, its in readings.items()} for at in range(3)
    )
    busy = {name: [100 * (b - a) / span_s for a, b in pairwise(its)] for name, its in cpu.items()}
    row(f"over {SPANS} spans of {span_s:g} s", *daemons)
    row("% of a core", *map(spread, busy.values()))
    row(
        "MB: first, middle, last",
        *(", ".join(f"{mb:.1f}" for mb in its[:: SPANS // 2]) for its in memory.values()),
    )
    row("descriptors, likewise", *(", ".join(map(str, its[:: SPANS // 2])) for its in descriptors.values()))
    verdict("under 5% of a core", sum(busy["100 sites"]) / SPANS, at_most=5)
    verdict(
        f"growth in MB (at most {NOISE_MB})",
        max(its[-1] - its[0] for its in memory.values()),
        at_most=NOISE_MB,
    )
    verdict("growth in descriptors", max(its[-1] - its[0] for its in descriptors.values()), at_most=0)


def _with_jobs(broker, span_s):
    """They stay held in Slurm, so all that the daemon does is watch."""
    for job in [broker.job("true", needs=Needs(sites=(site.name,))) for site in broker.client.sites()]:
        broker.reach(job, "queued")
    time.sleep(span_s / 2)
    daemon, calls = daemon_of(broker), broker.metric("broker_site_calls_total")
    began = daemon.cpu_s()
    time.sleep(span_s)
    cpu_s, calls = daemon.cpu_s() - began, broker.metric("broker_site_calls_total") - calls
    busy, rate = figure(100 * cpu_s / span_s), figure(calls / span_s)
    print(f"with a job queued at each: {busy}% of a core, for {rate} calls a second")
