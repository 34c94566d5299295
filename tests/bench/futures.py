"""1,000 calls of 0.1 s on the lab's Slurm: through a packed `map`, and through submitit on the login node.

python -m tests.bench.futures

Both divide the calls among all 32 CPUs, and both have their software in place before the clock starts.
"""

import os
import shutil
import subprocess
import time
from contextlib import chdir
from pathlib import Path

import cloudpickle
import submitit
import typing_extensions

from broker.futures import Executor
from tests.bench.on_slurm import on_slurm

CALLS, SECONDS, CPUS = 1000, 0.1, 32
# submitit is quickest with one job for each CPU, and with a shorter poll than its own of one second.
SUBMITIT = f"""
import time, submitit

def chunk(calls):
    return [time.sleep({SECONDS}) for _ in range(calls)]

began = time.perf_counter()
executor = submitit.AutoExecutor("logs", cluster="slurm")
executor.update_parameters(timeout_min=5, mem_gb=1, slurm_array_parallelism={CPUS})
jobs = executor.map_array(chunk, [len(range(at, {CALLS}, {CPUS})) for at in range({CPUS})])
while not all(job.paths.result_pickle.exists() for job in jobs):
    time.sleep(0.05)
assert sum(len(job.result()) for job in jobs) == {CALLS}
print(time.perf_counter() - began)
"""


def through_submitit(cluster):
    (directory := cluster.there / "submitit").mkdir()
    directory.chmod(0o777)
    for package in (submitit, cloudpickle):
        shutil.copytree(Path(package.__file__).parent, directory / package.__name__)
    shutil.copy(typing_extensions.__file__, directory)
    subprocess.run(["/usr/bin/python3", "-m", "compileall", "-q", directory], check=True)
    command = [*cluster.ssh, f"cd {directory} && /usr/bin/python3 -"]
    return float(
        subprocess.run(
            command, input=SUBMITIT, stdout=subprocess.PIPE, text=True, check=True, timeout=60
        ).stdout
    )


def through_broker(broker, calls, chunksize, *, pack):
    began = time.perf_counter()
    with Executor(client=broker.client, python="requirements.txt", time="1m", mem="1G", pack=pack) as pool:
        assert len(list(pool.map(time.sleep, [SECONDS] * calls, chunksize=chunksize))) == calls
    seconds = time.perf_counter() - began
    jobs = broker.client.jobs(all=True, limit=1)
    first, last = min(job.started_at for job in jobs), max(job.started_at for job in jobs)
    waited = (first - jobs[0].submitted_at).total_seconds()
    return (
        seconds,
        f"{len(jobs)} jobs, started from {waited:.1f} s on, over {(last - first).total_seconds():.1f} s",
    )


def main():
    with on_slurm() as cluster:
        theirs = through_submitit(cluster)
        print(f"submitit, {CPUS} jobs: {theirs:.1f} s", flush=True)
        cluster.clear()
        with cluster.daemon() as broker, chdir(broker.directory):
            Path("requirements.txt").write_text("cloudpickle\n")
            through_broker(broker, 1, 1, pack=False)
            print(
                "map as a native array: {:.1f} s ({})".format(*through_broker(broker, CALLS, 32, pack=False))
            )
            ours, details = through_broker(broker, CALLS, 32, pack=True)
    print(f"packed map: {ours:.1f} s ({details})")
    print(
        f"packed takes {ours / theirs:.2f}x submitit's time (target below 1), load {os.getloadavg()[0]:.1f}"
    )


if __name__ == "__main__":
    main()
