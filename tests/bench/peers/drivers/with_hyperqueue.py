"""HyperQueue has no SSH, so this runs on the login node, and copies no files.

Its wheel holds the server and the worker, but not `hq` and its automatic allocation. So one allocation of the
whole cluster runs both, through `LocalCluster`. The lab's nodes are one machine, which makes that possible.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from shlex import join

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
from serving import serve, settings

chosen = settings()


def run(order):
    Path("jobs.json").write_text(json.dumps(order.jobs))
    inside = join([sys.executable, *sys.argv, "inside"])
    size = ["-N4", "-n32"] if len(order.jobs) > 1 else []
    subprocess.run(["sbatch", "-Q", *size, "--wrap", inside], check=True)
    while not Path("ended").exists():
        time.sleep(0.01)


def inside_the_allocation():
    job = Job()
    for each in json.loads(Path("jobs.json").read_text()):
        job.program(each["command"], **chosen.get("program", {}))
    with LocalCluster(worker_config=WorkerConfig(cores=32)) as cluster:
        client = cluster.client()
        client.wait_for_jobs([client.submit(job)])
        Path("ended").touch()


if sys.argv[2:]:
    inside_the_allocation()
else:
    serve(run)
