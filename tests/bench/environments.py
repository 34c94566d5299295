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
from tests.bench.overhead import spread
from tests.lab import lab
from tests.system.harness import QUICK, running

ROUNDS = 12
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
    until_printed(broker, "date", "+%s.%N")
    manual = by_hand(broker.directory, FETCH + SEND_AND_RUN, "manual", f"{spool}/manual")
    ours = until_printed(broker, "python", "-c", f"{CHECK}, time; print(time.time())", environment=python)
    print(f"first build: {ours:.1f} s, by hand {manual:.1f} s: {ours / manual:.2f}x (target 1.5x)")
    plain, warm = [], []
    for number in range(2 * ROUNDS):
        # Slurm schedules once a second, so the submits are spread over that second.
        time.sleep((number // 2 / ROUNDS - time.time()) % 1)
        times, environment = (warm, python) if number % 2 else (plain, None)
        times.append(until_printed(broker, "date", "+%s.%N", environment=environment))
    print(f"start without an environment: {spread(plain)}\nstart with one: {spread(warm)}")
    ratio = statistics.mean(warm) / statistics.mean(plain)
    print(f"warm start: {ratio:.2f}x of the mean (target 1.2x), load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    caches = Path.home() / ".cache/broker-tests/main"
    os.environ |= {"UV_CACHE_DIR": str(caches / "uv"), "CONDA_PKGS_DIRS": str(caches / "conda")}
    root = f"/users/{lab.ACCOUNT}/spool-{secrets.token_hex(4)}"
    site = {**lab.site_values("centre"), "spool": root, **QUICK}
    try:
        with tempfile.TemporaryDirectory() as top, running(Path(top), {"centre": site}) as daemon:
            measure(daemon, root)
    finally:
        lab.admin("centre", f"rm -rf {root}")
