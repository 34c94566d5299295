"""The tutorial's workflow on the lab's `slurm2`: through broker, and with Snakemake's Slurm plug-in.

python -m tests.bench.snakemake [SECONDS...]

The Slurm plug-in runs on the login node, with the tools already on its PATH. It adds 10 s to its interval
after each poll that finds no job finished, so the shortest interval need not be its best. SECONDS are the
intervals to try.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.lab import lab
from tests.snakemake import driver
from tests.system.harness import open_directory, running

COMMON = ("--scheduler", "greedy")


def results(directory):
    return [(directory / name).read_text() for name in driver.RESULTS]


def with_slurm_plugin(directory, interval_s):
    driver.write_tutorial(directory)
    directory.chmod(0o777)
    # The plug-in's jobs lose SLURM_CONF, without which the lab's `srun` finds no controller.
    settings, srun = lab.ssh("slurm2", "echo $SLURM_CONF; command -v srun").stdout.split()
    (wrapper := directory / "bin/srun").parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nSLURM_CONF={settings} exec {srun} "$@"\n')
    wrapper.chmod(0o755)
    command = f"""
        cd {directory} && export PATH={wrapper.parent}:{driver.tutorial_tools()}:{driver.PROGRAMS}:$PATH &&
        snakemake --executor slurm --jobs 8 {" ".join(COMMON)} --seconds-between-status-checks 1 \
            --slurm-init-seconds-before-status-checks {interval_s} \
            --default-resources slurm_account=lab slurm_partition=short
    """
    began = time.perf_counter()
    reply = lab.ssh("slurm2", command, timeout=170)
    seconds = time.perf_counter() - began
    assert (directory / "report.txt").exists(), reply.stderr
    return seconds


def with_broker(broker):
    shutil.rmtree(broker.directory)
    driver.write_tutorial(broker.directory)
    began = time.perf_counter()
    driver.snakemake(broker, "--sdm", "conda", *COMMON)
    return time.perf_counter() - began


def main():
    driver.set_up()
    os.environ.update(driver.download_caches())
    with open_directory() as shared, tempfile.TemporaryDirectory() as private:
        for interval_s in sys.argv[1:] or [1]:
            seconds = with_slurm_plugin(directory := shared / f"every-{interval_s}", interval_s)
            print(f"{f'Slurm plug-in, polling after {interval_s} s':40}{seconds:6.1f} s", flush=True)
        site = lab.site_values("slurm2") | {"spool": f"{shared}/spool"}
        with running(Path(private), {"slurm2": site}) as broker:
            broker.client.sites()
            for title in ("broker, installing both environments", "broker, with the environments there"):
                print(f"{title:40}{with_broker(broker):6.1f} s", flush=True)
                assert results(broker.directory) == results(directory)


if __name__ == "__main__":
    main()
