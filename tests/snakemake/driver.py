"""Runs the real `snakemake` command from the environment that setup.sh makes."""

import os
import random
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
HOME = Path("/var/tmp/broker-snakemake")
PROGRAMS = HOME / "venv/bin"
ON_BROKER = ("--executor", "broker", "--jobs", "8")
RESULTS = ("sorted/A.tsv", "sorted/B.tsv", "sorted/C.tsv", "calls/all.tsv", "report.txt")


def set_up():
    subprocess.run([HERE / "setup.sh"], check=True)


def download_caches():
    """Each daemon has a home of its own, and would otherwise download everything again."""
    cache = Path.home() / ".cache/broker-tests" / os.environ.get("PYTEST_XDIST_WORKER", "main")
    return {"UV_CACHE_DIR": str(cache / "uv"), "CONDA_PKGS_DIRS": str(cache / "conda")}


def variables(broker):
    return {**broker.env, "PYTHONPATH": str(ROOT), "PATH": f"{PROGRAMS}:{os.environ['PATH']}"}


def start(broker, *words):
    return subprocess.Popen(
        ("env", "--default-signal=INT", "snakemake", *words),
        cwd=broker.directory,
        env=variables(broker),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    try:
        said, _ = process.communicate(timeout=220)
    finally:
        process.kill()
    assert process.returncode == status, said
    return said


def snakemake(broker, *words, status=0):
    return finish(start(broker, *words, *ON_BROKER), status)


def files_in(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {str(path) for path in paths if path.parts[0] != ".snakemake"}


def write_tutorial(directory):
    shutil.copytree(HERE / "tutorial", directory, dirs_exist_ok=True)
    (directory / "data/samples").mkdir(parents=True)
    chance = random.Random(1)
    genome = "".join(chance.choices("ACGT", k=5000))
    (directory / "data/genome.txt").write_text(genome)
    for sample in "ABC":
        starts = chance.sample(range(len(genome) - 20), 500)
        (directory / f"data/samples/{sample}.txt").write_text(
            "".join(f"{genome[i : i + 20]}\n" for i in starts)
        )


def tutorial_tools():
    """Return the programs of the tutorial's environment, for the runs that do not go through broker."""
    if not (HOME / "tools/bin/gawk").exists():
        command = (
            "micromamba",
            "create",
            "-qy",
            "-p",
            HOME / "tools",
            "-f",
            HERE / "tutorial/envs/tools.yaml",
        )
        subprocess.run((*command, "--always-copy"), check=True, umask=0o022)
    return HOME / "tools/bin"
