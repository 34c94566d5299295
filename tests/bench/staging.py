"""Staging beside scp and `tar | ssh`, to the same sshd on loopback: python -m tests.bench.staging

`in` lasts from the submit until the job has started, and `out` from its last command until it is done.
Arguments such as transport=openssh are further keys of the site.
"""

import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from broker.model.spec import Input, Output
from broker.model.units import GIB, KIB, MIB
from tests.sshd.server import Sshd
from tests.system.harness import Installation, leftovers, running

ROUNDS = 3
FILES = 10_000
MOST_RATIO, MOST_MEMORY = 1.5, 150e6


def make_inputs(directory):
    with open(directory / "large", "wb") as file:
        for _ in range(GIB // MIB):
            file.write(os.urandom(MIB))
    for number in range(FILES):
        (directory / f"small/{number // 100}").mkdir(parents=True, exist_ok=True)
        (directory / f"small/{number // 100}/{number}").write_bytes(os.urandom(KIB))


def timed(command):
    began = time.time()
    subprocess.run(command, shell=True, check=True)
    return time.time() - began


def by_hand(sshd, source, name, back):
    options = f"-F {sshd.ssh_config} -i {sshd.key} -oUserKnownHostsFile={sshd.known_hosts} -oPort={sshd.port}"
    host, far, source, back = (
        f"{sshd.user}@127.0.0.1",
        sshd.home,
        shlex.quote(str(source)),
        shlex.quote(str(back)),
    )
    if name == "large":
        there, home = (
            f"scp -q {options} {source}/large {host}:{far}",
            f"scp -q {options} {host}:{far}/large {back}",
        )
    else:
        there = f"tar cf - -C {source} small | ssh {options} {host} tar xf - -C {far}"
        home = f"ssh {options} {host} tar cf - -C {far} small | tar xf - -C {back}"
    seconds = timed(there)
    os.sync()
    return seconds, timed(home)


def by_broker(broker, source, name):
    """The cache is emptied before each round. The job syncs, as `by_hand` does between its two transfers."""
    began = time.time()
    files = {"inputs": (Input(str(source / name)),), "outputs": (Output(name),)}
    view = broker.finish(broker.sh("date +%s.%N; sync; date +%s.%N", **files))
    ended = time.time()
    assert view.state == "done", view.reason
    started, finished = map(float, broker.read(f"broker-{view.id}.out").split())
    return started - began, ended - finished


def main():
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as scratch,
        Sshd(options={"Subsystem": "sftp internal-sftp"}) as sshd,
    ):
        source, back = Path(scratch), Path(scratch, "back")
        make_inputs(source)
        site = {**sshd.config(), "scheduler": "direct", "spool": str(sshd.home / "spool")}
        site |= dict(word.split("=") for word in sys.argv[1:])
        ratios = []
        with running(source, {"far": site}) as daemon:
            daemon.finish(daemon.job("true"))
            broker = Installation(daemon.home, back)
            for name, rival in (("large", "scp"), ("small", "tar | ssh")):
                rounds = []
                for _ in range(ROUNDS):
                    tidy(sshd, site, back)
                    theirs = by_hand(sshd, source, name, back)
                    tidy(sshd, site, back)
                    rounds.append((*theirs, *by_broker(broker, source, name)))
                medians = list(map(statistics.median, zip(*rounds, strict=True)))
                for way, theirs, ours in zip(("in", "out"), medians[:2], medians[2:], strict=True):
                    ratios.append(ours / theirs)
                    what = "1 GiB" if name == "large" else f"{FILES:,} files of 1 KiB"
                    print(
                        f"{what} {way}: {ours:.2f} s, {rival} {theirs:.2f} s, ratio {ratios[-1]:.2f}",
                        flush=True,
                    )
            status = Path(f"/proc/{broker.client.status().pid}/status").read_text()
    memory = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // KIB
    print(f"the daemon's peak memory: {memory} MiB; load: {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs")
    return int(max(ratios) > MOST_RATIO or memory * MIB > MOST_MEMORY)


def tidy(sshd, site, back):
    while leftovers(site):
        time.sleep(0.05)
    for directory in (back, sshd.home / "small", *sshd.home.glob("spool/*/cache")):
        shutil.rmtree(directory, ignore_errors=True)
    (sshd.home / "large").unlink(missing_ok=True)
    back.mkdir()
    os.sync()


if __name__ == "__main__":
    sys.exit(main())
