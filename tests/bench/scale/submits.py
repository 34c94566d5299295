"""Durable submits over the socket, beside calls of the real `sbatch`.

Both take held jobs, so that neither pays for running them. `sbatch` is called in a loop on the login node,
and its time is taken there.
"""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

from broker.client import Client
from broker.model.indices import Indices
from broker.model.spec import Array, Input, JobSpec
from tests.bench.scale.measuring import in_turns, row, spread, timed, verdict
from tests.bench.scale.standins import daemon_of, installed
from tests.lab import lab
from tests.system.harness import open_directory

ROUNDS, CALLERS = 9, 8
SBATCH_CALLS, SUBMITS, ARRAY = 48, 480, 100_000
PAGE = bytes(4096)


def run(size):
    with open_directory() as directory, ProcessPoolExecutor(CALLERS) as callers:
        site = {**lab.site_values("slurm"), "spool": str(directory / "spool")}
        with installed(directory, {"slurm": site}) as broker:
            job = JobSpec(("true",), directory=str(broker.directory), hold=True)
            array = JobSpec(("true",), job.directory, hold=True, array=Array(Indices.span(1, ARRAY)))
            (broker.directory / "input").write_text("data")
            staged = JobSpec(("true",), job.directory, hold=True, inputs=(Input("input"),))
            broker.client.submit(job)
            _at_once(callers, broker.paths, job)
            daemon = daemon_of(broker)
            measures = {
                "sbatch": partial(_sbatch, 1),
                "broker": partial(_one_by_one, broker.paths, job, SUBMITS),
                "staged": partial(_one_by_one, broker.paths, staged, SUBMITS),
                "sbatch at once": partial(_sbatch, CALLERS),
                "broker at once": partial(_at_once, callers, broker.paths, job),
                "batch": lambda: timed(broker.client.submit_all, [job] * SUBMITS) / SUBMITS,
                "array": lambda: timed(broker.client.submit, array),
                "sync": partial(_sync, directory / "synced"),
                "cpu": partial(_cpu, daemon, broker.paths, job),
            }
            _report(in_turns(max(round(ROUNDS * size), 2), measures))


def _report(seconds):
    rates = {name: [1 / each for each in samples] for name, samples in seconds.items()}
    row("submits a second", "sbatch", "broker")
    row("  one caller", spread(rates["sbatch"]), spread(rates["broker"]))
    row("  one caller, with an input to check", "", spread(rates["staged"]))
    row(f"  one caller, {SUBMITS} in a request", "", spread(rates["batch"]))
    row(f"  {CALLERS} callers", spread(rates["sbatch at once"]), spread(rates["broker at once"]))
    row(
        f"ms for 50 calls, and an array of {ARRAY:,}",
        spread(seconds["sbatch"], 50e3),
        spread(seconds["array"], 1e3),
    )
    row("ms of the daemon's CPU for a submit", "", spread(seconds["cpu"], 1000))
    row("ms to sync one page on this disk", "", spread(seconds["sync"], 1000))
    typical = {name: median(samples) for name, samples in seconds.items()}
    verdict("10x the rate, for one caller", typical["sbatch"] / typical["broker"], at_least=10)
    verdict(
        f"10x the rate, for {CALLERS}", typical["sbatch at once"] / typical["broker at once"], at_least=10
    )
    verdict("the array within 50 calls", typical["array"] / typical["sbatch"], at_most=50)


def _sbatch(callers):
    """Seconds a job, as are the next."""
    name = f"bench-{os.getpid()}"
    reply = lab.ssh(
        "slurm",
        f"""
        began=$(date +%s%N)
        for caller in $(seq {callers}); do
            for call in $(seq {SBATCH_CALLS // callers}); do
                sbatch --hold --job-name={name} --output=/dev/null --wrap=true
            done &
        done
        wait
        echo $(($(date +%s%N) - began))
        scancel --name {name}
        """,
    )
    *receipts, nanoseconds = reply.stdout.splitlines()
    assert len(receipts) == SBATCH_CALLS, reply.stderr
    return int(nanoseconds) / 1e9 / SBATCH_CALLS


def _one_by_one(paths, job, count):
    client, began = Client(paths), time.perf_counter()
    ids = {client.submit(job) for _ in range(count)}
    assert len(ids) == count
    return (time.perf_counter() - began) / count


def _at_once(callers, paths, job):
    shares = [SUBMITS // CALLERS] * CALLERS
    return timed(lambda: list(callers.map(partial(_one_by_one, paths, job), shares))) / SUBMITS


def _cpu(daemon, paths, job):
    before = daemon.cpu_s()
    _one_by_one(paths, job, SUBMITS)
    return (daemon.cpu_s() - before) / SUBMITS


def _sync(path):
    """The floor for one caller."""
    with open(path, "wb", buffering=0) as file:

        def overwrite():
            os.pwrite(file.fileno(), PAGE, 0)
            os.fdatasync(file.fileno())

        return median(timed(overwrite) for _ in range(50))
