"""What an environment adds to a job's start, and how its first build compares with one by hand.

python -m tests.bench.environments
"""

import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from broker.model.environments import Environment
from broker.model.resources import Needs
from tests.bench.overhead import spread
from tests.lab import lab
from tests.system.harness import QUICK, running

ROUNDS = 10
CHECK = "import numpy, scipy.optimize"
# These are the steps that a site without a network calls for. Both sides have the tools' caches filled.
FETCH = """micromamba create -qy -p "$PWD/$1" --relocate-prefix "$2" \
    --override-channels -c conda-forge python=3.13
uv pip install -q --prefix "$1" --python "$1/bin/python" -r requirements.txt
"""
SEND_AND_RUN = f"""tar -C "$1" -cf - . | gzip -1 |
    ssh -F {lab.SSH_CONFIG} centre "mkdir -p $2 && tar -C $2 -xzf - &&
    $2/bin/python -m compileall -q -j 4 -x '/(tests?|idlelib)/' $2/lib/python3.13 >/dev/null
    srun -Q -A lab $2/bin/python -c '{CHECK}'"
"""


def by_hand(directory, script, *words):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "MAMBA_REGISTER_ENVS": "false"}
    began = time.monotonic()
    subprocess.run(["sh", "-ec", script, "sh", *words], cwd=directory, env=variables, check=True)
    return time.monotonic() - began


def until_printed(broker, *command, **fields):
    """The job prints the time, and the lab has this machine's clock."""
    began = time.time()
    job = broker.job(*command, **fields)
    assert (ended := broker.finish(job)).state == "done", ended.reason
    return float(broker.read(f"broker-{job}.out")) - began


def measure(broker, spool):
    (broker.directory / "requirements.txt").write_text("numpy\nscipy\n")
    python = Environment("python", "requirements.txt")
    by_hand(broker.directory, FETCH, "warm", spool)
    slurm = Needs(sites=("centre",))
    until_printed(broker, "date", "+%s.%N", needs=slurm)
    manual = by_hand(broker.directory, FETCH + SEND_AND_RUN, "manual", f"{spool}/manual")
    ours = until_printed(
        broker, "python", "-c", f"{CHECK}, time; print(time.time())", environment=python, needs=slurm
    )
    print(f"first build: {ours:.1f} s, by hand {manual:.1f} s: {ours / manual:.2f}x (target 1.5x)")
    ratio = warm_starts(broker, python, "centre", cycle_s=2)
    print(f"warm start on Slurm: {ratio:.2f}x (target 1.2x), load {os.getloadavg()[0]:.1f}")
    until_printed(broker, "date", "+%s.%N", environment=python, needs=Needs(sites=("host",)))
    print(f"warm start without a scheduler: {warm_starts(broker, python, 'host', cycle_s=0.1):.2f}x")


def warm_starts(broker, python, site, cycle_s):
    """Slurm starts jobs at fixed moments of a cycle, so both kinds are submitted at the same points of it."""
    plain, warm = [], []
    for number in range(2 * ROUNDS):
        time.sleep((cycle_s * (number // 2 + 0.5) / ROUNDS - time.time()) % cycle_s)
        times, environment = (warm, python) if number % 2 else (plain, None)
        times.append(
            until_printed(broker, "date", "+%s.%N", environment=environment, needs=Needs(sites=(site,)))
        )
    print(f"{site}, no environment: {spread(plain)}\n{site}, with one: {spread(warm)}")
    return statistics.mean(warm) / statistics.mean(plain)


if __name__ == "__main__":
    caches = Path.home() / ".cache/broker-tests/main"
    os.environ |= {"UV_CACHE_DIR": str(caches / "uv"), "CONDA_PKGS_DIRS": str(caches / "conda")}
    root = f"/users/{lab.ACCOUNT}/spool-{secrets.token_hex(4)}"
    site = {**lab.site_values("centre"), "spool": root, **QUICK}
    sites = {
        "centre": site,
        "host": {key: site[key] for key in site if key != "account"} | {"scheduler": "direct"},
    }
    try:
        with tempfile.TemporaryDirectory() as top, running(Path(top), sites) as daemon:
            measure(daemon, root)
    finally:
        lab.admin("centre", f"rm -rf {root}")
