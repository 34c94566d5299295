"""Long listings and selections at two sizes, and how long a `show` takes meanwhile."""

import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median, quantiles

from broker.client.stop import stop_daemon
from broker.model.indices import MAX_ARRAY_SIZE, Indices
from broker.model.spec import Array
from broker.model.states import Control
from tests.bench.scale import past
from tests.bench.scale.measuring import Process, figure, row, timed, verdict
from tests.bench.scale.standins import daemon_of, installed
from tests.system.harness import local_site

IN_ARRAYS, FINISHED = 2_000_000, 1_000_000
BETWEEN_SHOWS_S = 0.02
SELECTIONS = {
    "--name sample-7": {"name": "sample-7"},
    "--name '*e-77'": {"name": "*e-77"},
    "--label run=7": {"labels": {"run": "7"}},
    "--state failed": {"state": "failed"},
    "--site other": {"site": "other"},
    "--name 'sample*' -n 10": {"name": "sample*", "limit": 10},
}


def run(size):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        record = _one_finished_job(root / "first")
        for title, most, fill in (
            ("jobs in arrays", IN_ARRAYS, _cancelled_arrays),
            ("finished jobs", FINISHED, lambda broker, count: past.fill(broker, record, count)),
        ):
            counts, results = [int(most * size) // 10, int(most * size)], []
            for count in counts:
                directory = root / f"{title[0]}{count}"
                sites = {each: local_site(directory / each) for each in ("here", "other")}
                with installed(directory, sites) as broker:
                    fill(broker, count)
                    results.append(_listing(broker) | _selections(broker))
            _report(title, counts, *results)


def _one_finished_job(directory):
    with installed(directory, {"here": local_site(directory)}) as broker:
        broker.finish(job := broker.job("true"))
        stop_daemon(broker.paths)
        return past.record_of(broker, job)


def _cancelled_arrays(broker, count):
    broker.job("true", hold=True)
    for first in range(0, count, MAX_ARRAY_SIZE):
        array = Array(Indices.span(1, min(count - first, MAX_ARRAY_SIZE)))
        broker.client.control(Control.CANCEL, broker.job("true", hold=True, array=array))


def _listing(broker):
    def show():
        time.sleep(BETWEEN_SHOWS_S)
        return timed(broker.client.job, "1")

    idle = median(show() for _ in range(30))
    daemon, meanwhile = daemon_of(broker), []
    cpu_s, megabytes, began = daemon.cpu_s(), daemon.megabytes("VmHWM"), time.perf_counter()
    with broker.start("ps", "--all", "--json", stdout=subprocess.DEVNULL, stderr=None) as command:
        peak = 0
        while not (ended := os.wait4(command.pid, os.WNOHANG))[0]:
            # The peak in the resource usage would include this process, from which the command was forked.
            with suppress(IndexError):  # A process that has just ended has no memory.
                peak = Process(command.pid).megabytes("VmHWM")
            meanwhile.append(show())
    assert ended[1] == 0
    return {
        "ps --all --json, s": time.perf_counter() - began,
        "daemon's CPU, s": daemon.cpu_s() - cpu_s,
        "command's CPU, s": ended[2].ru_utime + ended[2].ru_stime,
        "growth of the daemon's peak memory, MB": daemon.megabytes("VmHWM") - megabytes,
        "command's peak memory, MB": peak,
        "show when idle, ms": idle * 1000,
        "show meanwhile, median, ms": median(meanwhile) * 1000,
        "show meanwhile, 95th percentile, ms": quantiles(meanwhile, n=20, method="inclusive")[-1] * 1000,
    }


def _selections(broker):
    def seconds(filters):
        return median(timed(lambda: broker.client.jobs(all=True, **filters)) for _ in range(3))

    return {f"ps --all {words}, ms": seconds(filters) * 1000 for words, filters in SELECTIONS.items()}


def _report(title, counts, small, large):
    row(title, *(f"{count:,}" for count in counts))
    for name in small:
        row(f"  {name}", figure(small[name]), figure(large[name]))
    cpu_s = [each["daemon's CPU, s"] + each["command's CPU, s"] for each in (small, large)]
    verdict("ten times the jobs take at most 12 times the CPU", cpu_s[1] / cpu_s[0], at_most=12)
    slowdown = large["show meanwhile, 95th percentile, ms"] / large["show when idle, ms"]
    verdict("95% of shows meanwhile take at most 10 times their idle time", slowdown, at_most=10)
