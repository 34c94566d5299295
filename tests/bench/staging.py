"""Staging beside rsync, scp and `tar | ssh`, on the lab's Slurm: python -m tests.bench.staging [RTT_MS]

A transfer inward lasts from the submit until the job has started. By hand that is the copy and then `sbatch`,
over an open connection. A transfer outward lasts from the job's last command until its results are home.
"""

import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from broker.model.spec import Input, Output
from broker.model.units import GIB, KIB, MIB
from tests.bench.on_slurm import on_slurm
from tests.cli.driver import until
from tests.system.harness import leftovers

ROUNDS = 3
FILES = 10_000


def make_project(directory, files=FILES, size=20_000):
    """Its files' sizes are spread as a source tree's are, around that mean."""
    chance = random.Random(1)
    sizes = [chance.lognormvariate(0, 1) for _ in range(files)]
    scale = files * size / sum(sizes)
    for number, each in enumerate(sizes):
        (directory / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (directory / f"{number // 100}/{number}").write_bytes(os.urandom(int(each * scale)))


class Race:
    def __init__(self, cluster, broker):
        self.cluster, self.broker, self.here = cluster, broker, broker.directory
        self.ssh, self.far = shlex.join(cluster.ssh), cluster.there / "by-hand"
        self.far.mkdir()
        self.far.chmod(0o777)
        self.options = shlex.join(cluster.ssh[1:-1])

    def sh(self, command):
        began = time.time()
        subprocess.run(command, shell=True, check=True, cwd=self.here, stdout=subprocess.DEVNULL)
        return time.time() - began

    def settle(self):
        """Slurm starts a job at once only if it has not just scheduled, and no disk is to be busy."""
        until(lambda: not leftovers({"spool": self.cluster.there / "spool"}))
        os.sync()
        time.sleep(3)

    def by_hand(self, copy, before="true"):
        """Seconds until a job that is submitted after these commands has started."""
        started = self.far / "started"
        self.settle()
        began = time.time()
        self.sh(copy)
        job = shlex.quote(f"date +%s.%N >{started}.new; mv {started}.new {started}")
        self.sh(f"{self.ssh} {shlex.quote(f'cd {self.far} && {before} && sbatch -o /dev/null --wrap {job}')}")
        until(started.exists)
        seconds = float(started.read_text()) - began
        started.unlink()
        return seconds

    def by_broker(self, source):
        self.settle()
        began = time.time()
        view = self.broker.finish(self.broker.sh("date +%s.%N", inputs=(Input(source),)))
        assert view.state == "done", view.reason
        return float(self.broker.read(f"broker-{view.id}.out")) - began

    def start_afresh(self, source):
        """Neither side has the input, and broker has not read it before."""
        self.broker.client.clean()
        self.sh(f"rm -rf {self.far}/*; find {source} -type f -exec touch {{}} +")

    def first_send(self):
        self.start_afresh("project")
        theirs = self.by_hand(f"tar cf - project | {self.ssh} tar xf - -C {self.far}")
        return theirs, self.by_broker("project")

    def one_file_changed(self):
        (self.here / "project/50/5000").write_bytes(os.urandom(20_000))
        self.sh(f"rm -rf {self.far}/private")
        rsync = f"rsync -a --delete -e {shlex.quote(f'ssh {self.options}')} project slurm:{self.far}/"
        return self.by_hand(rsync, before="cp -a project private"), self.by_broker("project")

    def large_in(self):
        self.start_afresh("large")
        return self.by_hand(f"scp -q {self.options} large slurm:{self.far}/"), self.by_broker("large")

    def small_out(self):
        if not (self.far / "small").exists():
            make_project(self.far / "small", size=KIB)
        shutil.rmtree(self.here / "small", ignore_errors=True)
        self.settle()
        theirs = self.sh(f"{self.ssh} tar cf - -C {self.far} small | tar xf -")
        shutil.rmtree(self.here / "small")
        script = f"cp -R {self.far}/small .; sync; sleep 2; date +%s.%N"
        view = self.broker.finish(self.broker.sh(script, outputs=(Output("small"),)))
        ended = time.time()
        assert view.state == "done", view.reason
        return theirs, ended - float(self.broker.read(f"broker-{view.id}.out"))


def main(round_trip_ms=50, *only):
    missed = False
    with on_slurm(int(round_trip_ms)) as cluster, cluster.daemon() as broker:
        race = Race(cluster, broker)
        make_project(broker.directory / "project")
        with open(broker.directory / "large", "wb") as file:
            for _ in range(GIB // MIB):
                file.write(os.urandom(MIB))
        broker.finish(broker.job("true"))
        for run, what, rival, most in (
            (race.first_send, "10,000 files of 200 MB in, the first time", "tar | ssh", 1.3),
            (race.one_file_changed, "the same with one file changed", "rsync and cp -a", 1.5),
            (race.large_in, "1 GiB in", "scp", 1.3),
            (race.small_out, "10,000 files of 1 KiB out", "tar | ssh", 1.3),
        ):
            if only and run.__name__ not in only:
                continue
            theirs, ours = map(statistics.median, zip(*(run() for _ in range(ROUNDS)), strict=True))
            print(f"{what}: {ours:.2f} s, {rival} {theirs:.2f} s, ratio {ours / theirs:.2f}", flush=True)
            missed |= ours / theirs > most
        peak = (
            Path(f"/proc/{broker.client.status().pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        )
    print(f"the daemon's peak memory: {int(peak) // KIB} MiB; load: {os.getloadavg()[0]:.1f}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
