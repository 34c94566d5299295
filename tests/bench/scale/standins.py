"""Sites and daemons for runs that the lab is too small for."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from broker.client.stop import stop_daemon
from broker.model.resources import Resources
from broker.model.spec import JobSpec
from broker.model.units import GIB
from tests.bench.scale.measuring import Process
from tests.system.harness import Installation

SLURM_COMMANDS = ("sbatch", "squeue", "scontrol", "sacct", "sacctmgr", "scancel")
SHAPES = 20


def commands_in(directory, script):
    """Makes each of Slurm's commands run the script, and returns the line that puts them first in PATH."""
    directory.mkdir(parents=True)
    directory.chmod(0o777)
    shutil.copy(Path(__file__).with_name(script), directory)
    for name in SLURM_COMMANDS:
        (directory / name).symlink_to(script)
    return f"export PATH={directory}:$PATH"


def endless_site(directory, cpus):
    """The keys of a site whose spool is real, and whose Slurm is endless_slurm.sh."""
    prelude = f"{commands_in(directory, 'endless_slurm.sh')} STATE={directory} CPUS={cpus}"
    (directory / "queue").touch()
    (directory / "queue").chmod(0o666)
    return {"scheduler": "slurm", "prelude": prelude, "spool": str(directory / "spool"), "max_queued": cpus}


def usual_job(number, directory):
    """Each has texts of its own, as when a script submits them one by one."""
    return JobSpec(
        ("analyse", "--sample", f"/project/study/samples/{number:07}.fastq.gz", "--out", f"{number}.vcf"),
        directory=str(directory),
        name=f"sample-{number}",
        env={"OMP_NUM_THREADS": "1", "STUDY": "cohort-7"},
        resources=Resources(memory_per_node=2 * GIB, walltime_s=3600 + 600 * (number % SHAPES)),
    )


@contextmanager
def installed(directory, sites, **tables):
    """Its daemon starts at the first use, and is stopped without a thought for its jobs."""
    for name in ("home", "work"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    broker = Installation(directory / "home", directory / "work")
    broker.configure(sites, **tables)
    try:
        yield broker
    finally:
        stop_daemon(broker.paths)
    assert "Traceback" not in broker.log, broker.log


def daemon_of(broker):
    return Process(broker.client.status().pid)
