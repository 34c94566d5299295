"""How the daemon's work grows when a site, a wait, the line or an array is made ten times as large.

Each piece of work is done twice on a real daemon: alone for its CPU time, and then while `show` is sent
again and again.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import median, quantiles

from broker.client import Client
from broker.model.indices import Indices
from broker.model.resources import Needs, Resources
from broker.model.spec import Array, Dependency, JobSpec
from broker.model.states import Control, State
from broker.model.units import GIB
from tests.bench.scale.measuring import figure, row, timed, verdict
from tests.bench.scale.standins import SHAPES, daemon_of, endless_site, installed
from tests.system.harness import local_site, open_directory

PAUSE_S, PATIENCE_S = 0.01, 600
SURVEYS, ENDS = 2, 40


def _job(broker, **fields):
    return JobSpec(("true",), directory=str(broker.directory), **fields)


def _until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the work has stopped"
        time.sleep(0.1)


@contextmanager
def large_site(directory, nodes):
    """Two inventories, with 20 shapes waiting. The nodes differ in their load, and half the shapes choose."""
    site = endless_site(directory / "site", 0) | {"max_queued": 1, "refresh": "2s"}
    chance, surveys = random.Random(1), directory / "site/surveys"
    (directory / "site/nodes").write_text(
        "".join(
            f"NodeName=node{n} CPUTot=64 CPUAlloc={chance.randint(1, 64)} RealMemory={256_000 << n % 3} "
            f"AllocMem={chance.randrange(256) * 1000} State=MIXED Partitions=batch\n"
            for n in range(nodes)
        )
    )

    def await_surveys(count):
        size = surveys.stat().st_size
        _until(lambda: surveys.stat().st_size >= size + count)

    with installed(directory, {"site": site}) as broker:
        broker.client.submit_all(
            _job(
                broker,
                array=Array(Indices.span(1, 5)),
                resources=Resources(cpus_per_task=1 + n, memory_per_node=(1 + n) * GIB),
                needs=Needs(requires=f"memory_mb > {300_000 + n}" if n % 2 else None),
            )
            for n in range(SHAPES)
        )

        def prepare():
            await_surveys(1)
            return partial(await_surveys, SURVEYS)

        yield broker, prepare


@contextmanager
def many_parents(directory, count):
    """One request cancels all the parents of one job."""
    with installed(directory, {"site": local_site(directory)}) as broker:

        def prepare():
            parents = broker.client.submit_all([_job(broker, hold=True)] * count)
            after = tuple(Dependency(job=parent, any_end=True) for parent in parents)
            broker.client.submit(_job(broker, after=after, hold=True))
            return partial(broker.client.control, Control.CANCEL, *parents)

        yield broker, prepare


@contextmanager
def retried_array(directory, count):
    """Every second job of a cancelled array is retried by its id."""
    with installed(directory, {"site": local_site(directory)}) as broker:

        def prepare():
            array = broker.client.submit(_job(broker, array=Array(Indices.span(1, count)), begin=2e9))
            broker.client.control(Control.CANCEL, array)
            return partial(broker.client.retry, *(f"{array}.{n}" for n in range(1, count, 2)), same=True)

        yield broker, prepare


@contextmanager
def many_shapes(directory, count):
    """40 jobs run and end on a host of two CPUs."""
    with installed(directory, {"site": local_site(directory, cpus=2)}) as broker:
        broker("site", "drain", "site")
        array = Array(Indices.span(1, 2))
        broker.client.submit_all(
            _job(broker, array=array, resources=Resources(walltime_s=600 + n)) for n in range(count)
        )
        broker("site", "resume", "site")
        seen = 0

        def await_ends(ends):
            nonlocal seen
            for entry in broker.client.events(after=seen, follow=True):
                seen, ends = entry.seq, ends - (entry.state is State.DONE)
                if not ends:
                    return

        def prepare():
            await_ends(5)
            return partial(await_ends, ENDS)

        yield broker, prepare


@contextmanager
def stepped_array(directory, last, pack):
    """The array is submitted, runs 40 jobs or 400 packed ones, and is cancelled."""
    with installed(directory, {"site": local_site(directory)}) as broker:

        def work():
            spec = _job(broker, array=Array(Indices.parse(f"1-{last}:2")), needs=Needs(pack=pack))
            array = broker.client.submit(spec)
            for progress in broker.client.progress(array):
                if progress.counts.get(State.DONE, 0) >= ENDS * (10 if pack else 1):
                    break
            broker.client.control(Control.CANCEL, array)
            _until(lambda: not broker.metric("broker_jobs", state="running"))

        yield broker, lambda: work


CASES = {
    "nodes of a site": (large_site, 1000),
    "parents, cancelled": (many_parents, 1000),
    "jobs of an array, retried": (retried_array, 1000),
    "waiting shapes": (many_shapes, 1000),
    "--array 1-N:2": (partial(stepped_array, pack=False), 10_000),
    "--array 1-N:2 --pack": (partial(stepped_array, pack=True), 10_000),
}


def _shows(client, job, is_over):
    seconds = []
    while len(seconds) < 2 or not is_over(seconds):
        seconds.append(timed(client.job, job))
        time.sleep(PAUSE_S)
    return seconds


def measure(case, size):
    """Return the daemon's CPU seconds for the work, and the seconds of each `show` during it."""
    with open_directory() as directory, case(directory, size) as (broker, prepare):
        job, daemon = broker.client.submit(_job(broker, hold=True)), daemon_of(broker)
        work, before = prepare(), daemon.cpu_s()
        work()
        cpu_s = daemon.cpu_s() - before
        with ThreadPoolExecutor(1) as apart:
            working = apart.submit(prepare())
            shows = _shows(Client(broker.paths), job, lambda _: working.done())
        working.result()
        return cpu_s, shows


def idle_show_s():
    with open_directory() as directory, installed(directory, {"site": local_site(directory)}) as broker:
        job = broker.client.submit(_job(broker, hold=True))
        return _shows(broker.client, job, lambda seconds: len(seconds) >= 200)


def _in_ms(seconds):
    figures = median(seconds), quantiles(seconds, n=20, method="inclusive")[-1], max(seconds)
    return ", ".join(figure(1000 * each) for each in figures)


def run(size, cases=CASES):
    idle = idle_show_s()
    row("", "N", "CPU seconds", "ms: median, 95th, most")
    row("an idle daemon", "", "", _in_ms(idle))
    for name, (case, usual) in cases.items():
        cpu_s = []
        for count in (round(usual * size), round(10 * usual * size)):
            seconds, shows = measure(case, count)
            cpu_s.append(seconds)
            row(name, f"{count:,}", figure(seconds), _in_ms(shows))
        verdict("CPU time at most 10 times as much", cpu_s[1] / cpu_s[0], at_most=10)
        for which, seconds in (("median", median(shows)), ("slowest", max(shows))):
            verdict(f"{which} show within 10 times the idle median", seconds / median(idle), at_most=10)
