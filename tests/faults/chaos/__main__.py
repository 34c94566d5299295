"""Run many jobs over two real Slurms, Grid Engine and HTCondor while things break, and audit the result.

    python -m tests.faults.chaos [--jobs N] [--faults N] [--seed N]

It needs root. It builds a lab of its own in private namespaces, so its faults can reach no other process,
disk or port, and all of it ends with the run. The seed fixes the jobs and the order of the faults, but not
their timing.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.faults.chaos.arena import LAB, SYSTEMS, Arena
from tests.faults.chaos.campaign import Campaign
from tests.faults.chaos.report import report

END_WITH_US = ("setpriv", "--pdeathsig", "KILL")
NAMESPACES = ("unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child")
# The shell stays as process 1, to reap orphans.
FIRST_PROCESS = ("bash", "-c", 'ip link set lo up && "$@"; exit', "chaos")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--faults", type=int, default=500, help="the least that must hit")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.jobs < 1 or options.faults < 0:
        parser.error("--jobs must be at least 1, and --faults at least 0")
    if os.geteuid() != 0:
        parser.error("it needs root, on a throwaway machine; see tests/lab/README.md")
    if options.inside and os.getppid() != 1:
        parser.error("--inside is only for the run's own namespaces")
    return options


def run_in_namespaces():
    root = Path(tempfile.mkdtemp(prefix="broker-chaos-", dir="/var/tmp"))
    root.chmod(0o755)
    env = {**os.environ, "LAB_DIR": str(root / "lab")}
    subprocess.run([LAB / "up.sh", "--install-only", *SYSTEMS], env=env, check=True)
    again = [sys.executable, "-u", "-m", __package__, *sys.argv[1:], "--inside", root]
    status = subprocess.call([*END_WITH_US, *NAMESPACES, *FIRST_PROCESS, *again], env=env)
    if status:
        print(f"The logs, the store and the spools are kept in {root}")
    else:
        shutil.rmtree(root)
    return status


def run(options):
    arena = Arena(options.inside)
    campaign = Campaign(arena, options.jobs, options.faults, options.seed)
    try:
        return 0 if report(campaign.run(), options.faults) else 1
    finally:
        arena.preserve()


options = parse_arguments()
sys.exit(run(options) if options.inside else run_in_namespaces())
