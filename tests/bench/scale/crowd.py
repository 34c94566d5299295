"""A daemon with 100,000 live jobs and 1,000,000 finished, beside one that is empty.

Every job is a submission of its own. The daemon itself places half of the live ones at 20 stand-in sites,
where half of those run, and it polls them as usual.
"""

import gc
import math
import random
import time
from contextlib import ExitStack
from itertools import pairwise
from statistics import median

from broker.client.stop import stop_daemon
from tests.bench.scale import past
from tests.bench.scale.measuring import figure, row, spread, timed, verdict
from tests.bench.scale.standins import daemon_of, endless_site, installed, usual_job
from tests.system.harness import local_site, open_directory

LIVE, FINISHED, SITES = 100_000, 1_000_000, 20
PAGE, AT_ONCE = 50, 1000
RESTARTS = 3
ROUNDS, POLL_S = 200, 60


def run(size):
    live, finished = round(LIVE * size), round(FINISHED * size)
    with open_directory() as directory, ExitStack() as daemons:
        record = _one_real_job(directory / "model")
        empty, crowded = (
            daemons.enter_context(installed(directory / name, _sites(directory / name, live)))
            for name in ("empty", "crowded")
        )
        gc.disable()
        took = timed(past.fill, crowded, record, finished)
        gc.enable()
        gigabytes = (crowded.home / "state/broker.db").stat().st_size / 1e9
        print(f"{finished:,} finished jobs make {gigabytes:.2f} GB, written in {took:.0f} s", flush=True)
        past.fill(empty, record, PAGE)
        _submit(empty, PAGE)
        peak = _grow(empty, crowded, live)
        _compare_requests(empty, crowded, size)
        peak = max(peak, daemon_of(crowded).megabytes("VmHWM"))
        row("MB, resident", *(figure(daemon_of(each).megabytes()) for each in (empty, crowded)))
        verdict("at most 500 MB at any time", peak, at_most=500)


def _one_real_job(directory):
    with installed(directory, {"site0": local_site(directory)}) as broker:
        job = broker.finish(broker.job("true"))
    return past.record_of(broker, job.id)


def _sites(directory, live):
    return {f"site{n}": endless_site(directory / f"site{n}", live // SITES // 4) for n in range(SITES)}


def _submit(broker, count):
    for first in range(0, count, AT_ONCE):
        numbers = range(first, min(first + AT_ONCE, count))
        broker.client.submit_all(usual_job(number, broker.directory) for number in numbers)
    before = None
    while (counts := _counts(broker)) != before or counts["staging-in"]:
        before = counts
        time.sleep(1)
    return counts


def _counts(broker):
    states = ("waiting", "staging-in", "queued", "running")
    return {state: round(broker.metric("broker_jobs", state=state)) for state in states}


def _grow(empty, crowded, live):
    """Restarts it at several sizes, and returns the most memory that it took."""
    row("a restart, to the first answer", "seconds", "CPU seconds")
    _restart(empty, "empty")
    peak, cpu_s = 0, [_restart(crowded, "none live")]
    for _ in range(2):
        counts = _submit(crowded, live // 2)
        peak = max(peak, daemon_of(crowded).megabytes("VmHWM"))
        cpu_s.append(_restart(crowded, ", ".join(f"{n:,} {state}" for state, n in counts.items() if n)))
    first, second = (after - before for before, after in pairwise(cpu_s))
    ratio = second / first if min(first, second) > 0 else math.inf
    verdict("linear: the second half adds at most 1.5x the CPU time of the first", ratio, at_most=1.5)
    return peak


def _restart(broker, title):
    seconds, cpu_s = [], []
    for _ in range(RESTARTS):
        stop_daemon(broker.paths)
        seconds.append(timed(broker.client.status))
        cpu_s.append(daemon_of(broker).cpu_s())
    row(f"  {title}", spread(seconds), spread(cpu_s))
    return median(cpu_s)


def _compare_requests(empty, crowded, size):
    """Spread over a whole period of the polls, so that requests meet them as they would in use."""
    requests = {
        "show": lambda broker, job: broker.client.job(job),
        "submit": lambda broker, _: broker.client.submit(usual_job(0, broker.directory)),
        "a page of ps": lambda broker, _: broker.client.jobs(fold=True, limit=PAGE),
        "a page of ps --all": lambda broker, job: broker.client.jobs(
            all=True, fold=True, limit=PAGE, before=max(int(job), PAGE) + 1
        ),
    }
    brokers, chance = (empty, crowded), random.Random(1)
    newest = {each: int(each.client.submit(usual_job(0, each.directory))) for each in brokers}
    time.sleep(10 * size)  # a new daemon reads all its spools at once
    samples = {(name, each): [] for name in requests for each in brokers}
    daemons = [daemon_of(each) for each in brokers]
    cpu_before, began = [each.cpu_s() for each in daemons], time.monotonic()
    for _ in range(ROUNDS):
        for (name, broker), times in samples.items():
            times.append(timed(requests[name], broker, str(chance.randint(1, newest[broker]))))
            time.sleep(POLL_S * size / ROUNDS / len(samples))
    busy = [
        (each.cpu_s() - cpu) / (time.monotonic() - began)
        for each, cpu in zip(daemons, cpu_before, strict=True)
    ]
    row(f"ms a request, {ROUNDS} of each", "empty", "crowded", "crowded, 99th in 100")
    for name in requests:
        slow = sorted(samples[name, crowded])[ROUNDS * 99 // 100 - 1]
        row(f"  {name}", *(spread(samples[name, each], 1000) for each in brokers), figure(slow * 1000))
    for name in requests:
        ratio = median(samples[name, crowded]) / median(samples[name, empty])
        verdict(f"{name} within 2x", ratio, at_most=2)
    row("% of a core meanwhile", *(figure(100 * each) for each in busy))
