"""How tests reach the batch systems that up.sh starts."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from broker.model.native import Reply

LAB_DIR = Path(os.environ.get("LAB_DIR", "/var/tmp/broker-lab"))
SSH_CONFIG = LAB_DIR / "ssh_config"
ACCOUNT = "labuser"
# These systems share the machine's files and take any job, which `centre` does not.
SCHEDULERS = {"slurm": "slurm", "slurm2": "slurm", "sge": "gridengine", "condor": "htcondor"}


def site_values(name):
    """The keys of the system's `[sites.NAME]` table."""
    scheduler = "slurm" if name == "centre" else SCHEDULERS[name]
    values = {"host": name, "ssh_config": str(SSH_CONFIG), "scheduler": scheduler}
    if name == "sge":
        values |= {"parallel_environment": "smp", "mpi_environment": "mpi"}
    if name == "centre":
        values |= {"account": "lab"}
    return values


def ssh(name, command, timeout=120):
    """Run `sh` text as the lab's account on the system's login node."""
    # A new connection costs far more than most commands, so calls share one for a few seconds.
    shared = ["ControlMaster=auto", f"ControlPath={LAB_DIR}/{name}/ssh-{os.getpid()}", "ControlPersist=5"]
    return _run(
        name, ["ssh", "-F", SSH_CONFIG, *(f"-o{option}" for option in shared), name], command, timeout
    )


def admin(name, command, timeout=120):
    """Run `sh` text as root beside the system's controller."""
    return _run(name, [LAB_DIR / name / "enter"], command, timeout)


def _run(name, way_in, command, timeout):
    assert (LAB_DIR / name / "ready").exists(), f"{name} is not running; start it with tests/lab/up.sh"
    script = f"{{\n{command}\n}} </dev/null".encode()
    done = subprocess.run([*way_in, "sh"], input=script, capture_output=True, timeout=timeout)
    return Reply(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))


@contextmanager
def frozen(name):
    """The system's controller accepts connections and answers none. Every user of the lab sees this."""
    pid = int((LAB_DIR / name / "controller.pid").read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
