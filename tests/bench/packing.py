"""2,000 trivial jobs: packed on the lab's Slurm, as native arrays, by the runner alone, and by `xargs -P`.

python -m tests.bench.packing [JOBS]
"""

import os
import statistics
import subprocess
import sys
import time

from broker.adapters.direct import Direct
from broker.model.actions import AttemptSpec
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.records import Allocation, Role
from broker.model.resources import Layout, Needs
from broker.model.sites import SiteSettings
from broker.model.spec import Array, JobSpec
from broker.remote.allocation_scripts import RUNNER, allocation_scripts, pool_of
from broker.remote.jobscript import job_script
from tests.bench.on_slurm import on_slurm, timed

WORKERS = 32  # as many as the lab's Slurm has CPUs
SPEC = JobSpec(("/bin/true",), needs=Needs(pack=True))


def runner_alone(spool, jobs):
    """From the pilot's start to the last exit record. The attempts are in the spool beforehand."""
    adapter = Direct(SiteSettings(name="here"))

    def lay_down(token, role, tasks):
        common = {
            "site": "here",
            "queue": "q",
            "shape": SPEC.shape("me"),
            "layout": Layout(),
            "created_at": 0,
        }
        allocation = Allocation(
            token=token, role=role, tasks=tasks, workers=WORKERS, last_start_s=3600, **common
        )
        for slot in range(1, tasks + 1):
            (spool / token / str(slot) / "work").mkdir(parents=True)
            parcel = AttemptSpec(allocation.place(slot), JobId(1, slot), SPEC)
            (spool / token / str(slot) / "job.sh").write_text(job_script(parcel, allocation, adapter))
            (spool / token / str(slot) / "ticket.ready").touch()
        for name, text in allocation_scripts(allocation, adapter, str(spool)).items():
            (spool / token / name).write_text(text)
        return allocation

    (spool / "inbox").mkdir(parents=True)
    for number, first in enumerate(range(0, jobs, 250)):
        bundle = lay_down(f"bundle{number}", Role.BUNDLE, min(250, jobs - first))
        (spool / bundle.token / f"pool.{pool_of(bundle)}").touch()
    lay_down("pilot", Role.PILOT, 1)
    began = time.time()
    subprocess.run(["sh", spool / "pilot" / RUNNER], check=True)
    ends = [path.stat().st_mtime for path in spool.glob("bundle*/*/exit")]
    assert len(ends) == jobs
    return max(ends) - began


def through_broker(broker, jobs, *, pack):
    began = time.perf_counter()
    job = broker.job(*SPEC.command, array=Array(Indices.span(1, jobs)), needs=Needs(pack=pack))
    *_, last = broker.client.progress(job)
    assert last.counts == {"done": jobs}
    return time.perf_counter() - began


def main(jobs):
    times = {"xargs -P": [], "the runner alone": [], "packed": []}
    with on_slurm() as cluster, cluster.daemon() as broker:
        for turn in range(3):
            times["xargs -P"].append(timed(f"seq {jobs} | xargs -n1 -P{WORKERS} /bin/true", shell=True))
            times["the runner alone"].append(runner_alone(cluster.there / f"alone-{turn}", jobs))
            times["packed"].append(through_broker(broker, jobs, pack=True))
            time.sleep(8)  # for the pilots to be given back
        times["native arrays"] = [through_broker(broker, jobs, pack=False)]
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, each in times.items():
        spread = ", ".join(f"{seconds:.2f}" for seconds in each)
        print(f"{name}: {medians[name]:.2f} s, {1000 * medians[name] / jobs:.2f} ms a job ({spread})")
    print(
        f"packed is {medians['native arrays'] / medians['packed']:.1f}x as fast as native arrays (target 5x)"
    )
    print(f"and takes {medians['packed'] / medians['the runner alone']:.2f}x the runner's time (target 1.5x)")
    print(f"load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
