"""What a snapshot adds to a submit, and how staging grows with the files: python -m tests.bench.snapshots

Submits are timed in turns with the released version's, which takes no snapshot. The jobs are held.
"""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from broker.model.spec import Input
from broker.model.units import KIB
from tests.bench.staging import make_project
from tests.cli.driver import COMMAND
from tests.release.released import unpack_released
from tests.system.harness import local_site, running

ROUNDS = 60
MOST_SLOWER = 1.1


def small_submits(scratch):
    old = unpack_released(scratch / "released")
    compileall.compile_dir(old, quiet=1)
    sites = {"here": local_site(scratch)}
    with running(scratch / "old", sites) as released, running(scratch / "new", sites) as current:
        released.env["PYTHONPATH"] = str(old)
        for broker in (released, current):
            broker("sites")

        def by_command(broker):
            words = (*COMMAND, "submit", "--hold", "--in", "small", "--", "true")
            subprocess.run(words, cwd=broker.directory, env=broker.env, stdout=subprocess.DEVNULL, check=True)

        def by_library(broker):
            broker.job("true", inputs=(Input("small"),), hold=True)

        ratios = []
        for submit, edits in ((by_command, True), (by_library, True), (by_library, False)):
            seconds = {released: [], current: []}
            for number in range(ROUNDS if submit is by_command else 10 * ROUNDS):
                for broker, its in seconds.items():
                    if edits:
                        (broker.directory / "small").write_text(f"{submit.__name__} {number}".ljust(KIB))
                    began = time.perf_counter()
                    submit(broker)
                    its.append(time.perf_counter() - began)
            theirs, ours = (1000 * statistics.median(its) for its in seconds.values())
            ratios.append(ours / theirs)
            what = f"{submit.__name__.replace('_', ' ')}, {'a new' if edits else 'the same'} input each time"
            print(f"{what}: {ours:.2f} ms, released {theirs:.2f} ms, ratio {ratios[-1]:.2f}", flush=True)
    return max(ratios)


def peak_mib(broker):
    status = Path(f"/proc/{broker.client.status().pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // KIB


def growth(scratch, files):
    """One job is sent the files, a second the same again, and a third sends as many home."""
    with running(scratch, {"here": local_site(scratch)}) as broker:
        make_project(broker.directory / "project", files, KIB)
        broker.finish(broker.job("true"))
        idle, seconds = peak_mib(broker), []
        for script in ("true", "true", "mv project results"):
            began = time.perf_counter()
            assert broker.finish(broker.sh(script, inputs=(Input("project"),))).state == "done"
            seconds.append(time.perf_counter() - began)
        times = "first {:.1f} s, again {:.1f} s, in and out {:.1f} s".format(*seconds)
        print(f"{files:,} files: {times}; {peak_mib(broker) - idle} MiB more than idle", flush=True)


def main():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        slowest = small_submits(Path(scratch))
        for files in (10_000, 30_000, 100_000):
            growth(Path(scratch, str(files)), files)
    return int(slowest > MOST_SLOWER)


if __name__ == "__main__":
    sys.exit(main())
