"""The memory and CPU time in the exit record, from the real scripts and from jobs that use a known amount."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from broker.model.units import MIB
from broker.remote.allocation_scripts import RUNNER
from broker.remote.spool_report import parse_report
from tests.cli.driver import until
from tests.remote.scripts.spool import Spool

# The job ends once the watcher has seen it hold that many KiB.
AWAIT_SAMPLE = 'until [ -s ../usage ] && read kib _ <../usage && [ "$kib" -ge {} ]; do sleep 0.1; done'
SHELLS = ["dash", *(pytest.param(each, marks=pytest.mark.slow) for each in ("bash", "busybox"))]


def python(code):
    return f"{sys.executable} -Sc 'import os, time; {code}'"


def record_of(spool, script, *before, measure="processes", walltime_s=200):
    spool.upload(script, walltime_s)
    runner = spool.root / "token" / RUNNER
    runner.write_text(runner.read_text().replace("measure=processes", f"measure={measure}"))
    spool.runner(*before).wait()
    return spool.sighting().record


@pytest.mark.parametrize("shell", SHELLS)
def test_the_peak_adds_up_processes_and_counts_their_shared_pages_once(tmp_path, shell):
    forked = python('held = b"x" * (60 << 20); os.fork(); os.fork(); time.sleep(200)')
    script = f"{forked} & {forked} & {AWAIT_SAMPLE.format(120 * 1024)}; kill 0"
    assert 120 * MIB <= record_of(Spool(tmp_path, shell), script).peak_memory_bytes < 160 * MIB


@pytest.mark.slow
def test_a_peak_between_two_samples_counts(tmp_path):
    brief = python('len(b"x" * (100 << 20)); time.sleep(200)')
    record = record_of(Spool(tmp_path, "dash"), f"{brief} & {AWAIT_SAMPLE.format(100 * 1024)}; kill 0")
    assert 100 * MIB <= record.peak_memory_bytes < 120 * MIB


@pytest.mark.slow
def test_the_cpu_time_of_a_killed_script_includes_its_children(tmp_path):
    seen = 'until [ -s ../usage ] && read _ cpu _ <../usage && [ "$cpu" -ge 100 ]; do sleep 0.3; done'
    record = record_of(Spool(tmp_path, "dash"), f"while :; do :; done & {seen}; kill 0")
    assert 1 <= record.cpu_s <= record.walltime_s + 0.2


@pytest.mark.slow
def test_a_job_whose_tasks_a_launcher_starts_has_no_figures(tmp_path):
    script = f"cp /bin/sleep srun; ./srun 200 & {AWAIT_SAMPLE.format(1)}; kill 0"
    record = record_of(Spool(tmp_path, "dash"), script)
    assert (record.code, record.peak_memory_bytes, record.cpu_s) == (143, None, None)


def test_a_job_on_several_nodes_has_no_figures(tmp_path):
    record = record_of(Spool(tmp_path, "dash"), "true", measure="nothing")
    assert (record.code, record.peak_memory_bytes, record.cpu_s) == (0, None, None)


@pytest.mark.parametrize(
    ("lines", "peak", "cpu_s"),
    [
        ([], None, 1.5),
        (["sampled 2048 100 0"], 2 * MIB, 1.5),
        (["sampled 2048 x 0", "cgroup_memory -1"], None, 1.5),
        (["cgroup_memory 1000 100", "cgroup_cpu usage_usec 7000000"], 900, 7),
        (["cgroup_memory 1000 101", "cgroup_cpu 7000000000"], None, 7),
        (["cgroup_memory 9000 8000", "sampled 2 0 1"], 2048, None),
    ],
)
def test_the_best_figure_is_chosen(lines, peak, cpu_s):
    empty = [f"{name} " for name in ("signal", "stop", "full", "warned", "unfinished", "cpu_before")]
    lines = [
        "code 0",
        "memory_kills 0",
        "began 1",
        "ended 2",
        *empty,
        *lines,
        "0m0s 0m0s",
        "0m1s 0m0.5s",
        "end",
    ]
    [found] = parse_report("attempt t/1\nticket by.t.n.1\n" + "".join(f"record {each}\n" for each in lines))
    assert (found.record.peak_memory_bytes, found.record.cpu_s) == (peak, cpu_s)


@contextmanager
def in_cgroup(name, limit):
    """Yield the words that start a command in a new cgroup."""
    unified = Path("/sys/fs/cgroup/cgroup.controllers").exists()
    own = Path("/proc/self/cgroup").read_text().partition(":memory:")[2].partition("\n")[0]
    job = Path("/sys/fs/cgroup" if unified else f"/sys/fs/cgroup/memory{own}", f"{name}{os.getpid()}")
    step = job / "step_batch"
    step.mkdir(parents=True)
    try:
        for parent in (job.parent, job) if unified else ():
            (parent / "cgroup.subtree_control").write_text("+memory")
        (job / ("memory.max" if unified else "memory.limit_in_bytes")).write_text(limit)
        yield "sh", "-c", f'echo $$ >{step}/cgroup.procs; exec "$@"', "sh"
    finally:
        until(lambda: not (step / "cgroup.procs").read_text())
        step.rmdir()
        job.rmdir()


@pytest.mark.lab
@pytest.mark.parametrize("name", ["job_", "s"], ids=["by job id", "below a SLUID"])
def test_a_child_killed_for_memory_shows_though_the_job_exits_0(tmp_path, name):
    with in_cgroup(name, "32M") as before:
        script = "dd if=/dev/zero of=/dev/null bs=8G count=1; exit 0"
        record = record_of(Spool(tmp_path, "dash"), script, *before, measure="cgroup")
    assert (record.code, record.memory_kills) == (0, 1)
    assert record.peak_memory_bytes == pytest.approx(32 * MIB, rel=0.02)


@pytest.mark.lab
def test_a_cgroup_tells_the_peak_of_a_short_job(tmp_path):
    with in_cgroup("job_", "500M") as before:
        script = "dd if=/dev/zero of=/dev/null bs=100M count=1"
        record = record_of(Spool(tmp_path, "dash"), script, *before, measure="cgroup")
    assert 99 * MIB <= record.peak_memory_bytes < 110 * MIB


@pytest.mark.lab
@pytest.mark.parametrize("then", ["true", "rm big"])
def test_the_page_cache_is_not_the_jobs_memory(tmp_path, then):
    with in_cgroup("job_", "500M") as before:
        script = f"dd if=/dev/zero of=big bs=1M count=100; {then}; {AWAIT_SAMPLE.format(1)}"
        record = record_of(Spool(tmp_path, "dash"), script, *before, measure="cgroup")
    assert record.peak_memory_bytes < 20 * MIB
