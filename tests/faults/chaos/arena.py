"""The four sites, small disks and daemon that faults act on. Use them only in a run's private namespaces."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from broker.client import Client
from tests.faults.chaos.audit import orphaned_starters
from tests.faults.chaos.wire import Wire
from tests.faults.chaos.workload import REFERENCE, prepare_inputs, reference_data
from tests.lab import lab
from tests.system.harness import Installation, leftovers

LAB = Path(lab.__file__).parent
SYSTEMS = ("slurm", "sge", "condor", "centre")
TIMEOUT_S = 10
PACE = {"poll": "3s", "refresh": "15s", "grace": "4s", "timeout": TIMEOUT_S, "max_connects_per_hour": 100_000}
LISTINGS = {
    "slurm": "squeue -h",
    "gridengine": "qstat",
    "htcondor": "condor_q -af ClusterId ProcId JobStatus",
}


class Process(NamedTuple):
    pid: int
    name: str
    command: str
    network: str


def processes():
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # The process has ended.
            name, command = ((directory / file).read_text(errors="replace") for file in ("comm", "cmdline"))
            network = os.readlink(directory / "ns/net")
            yield Process(int(directory.name), name.strip(), command.replace("\0", " "), network)


class Disk:
    ROOMY = "size=8g"

    def __init__(self, path, mode=0o1777, root=Path("/"), enter=()):
        """A site with a file system of its own is seen under `root`, and `enter` runs a command there."""
        self.mount_point, self.path, self._enter = path, root / path.relative_to("/"), enter
        self.path.mkdir(parents=True)
        subprocess.run([*enter, "mount", "-t", "tmpfs", "-o", self.ROOMY, "tmpfs", path], check=True)
        self.path.chmod(mode)

    @contextmanager
    def full(self):
        """Shrink the disk to what it holds. Yield a function that takes any room that has come free since."""
        while not self._remount(f"size={shutil.disk_usage(self.path).used + 65536}"):
            pass  # Its contents have grown meanwhile.
        ballast = os.open(self.path, os.O_TMPFILE | os.O_WRONLY)

        def top_up():
            with suppress(OSError):
                while os.write(ballast, bytes(65536)):
                    pass

        try:
            yield top_up
        finally:
            os.close(ballast)
            assert self._remount(self.ROOMY)

    def _remount(self, option):
        command = [*self._enter, "mount", "-o", f"remount,{option}", self.mount_point]
        return subprocess.run(command, capture_output=True).returncode == 0


class Site:
    def __init__(self, name, disk, root):
        self.name, self.disk = name, disk
        self.spool = self.disk.path / "spool"
        self.network = os.readlink(f"/proc/{self.pid_of('controller')}/ns/net")
        self.wire = Wire(int(re.search(rf"Host {name}\n.*\n +Port (\d+)", lab.SSH_CONFIG.read_text())[1]))
        known_hosts = root / f"known_hosts-{name}"
        known_hosts.write_text(f"[127.0.0.1]:{self.wire.port} {(lab.LAB_DIR / 'host_key.pub').read_text()}")
        self.settings = lab.site_values(name) | PACE
        self.settings |= {"spool": str(disk.mount_point / "spool"), "port": self.wire.port}
        self.settings["known_hosts"] = str(known_hosts)
        self.settings["transport"] = "openssh" if name == "sge" else "asyncssh"

    def pid_of(self, daemon):
        return int((lab.LAB_DIR / self.name / f"{daemon}.pid").read_text())

    def revive(self, daemon):
        subprocess.run([LAB / "revive.sh", self.name, daemon], check=True)

    def processes(self, pattern):
        return [
            each for each in processes() if each.network == self.network and re.match(pattern, each.command)
        ]

    def has_jobs(self):
        with suppress(OSError):
            return any(self.spool.glob("*/*/*/ticket.*"))
        return False

    def tokens(self):
        """Return the names of the directories in the spool, among which are those of all uploads."""
        with suppress(OSError):
            return frozenset(path.name for path in self.spool.glob("*/*"))
        return frozenset()

    def leftovers(self):
        listing = lab.ssh(self.name, LISTINGS[self.settings["scheduler"]])
        queued = listing.stdout.splitlines() if listing.status == 0 else [f"no listing: {listing.stderr}"]
        files = [path for path in leftovers({"spool": self.spool}) if not _is_software_or_data(path)]
        files += self.spool.glob("*/data/*/*")
        files += self.spool.glob("environments-*/*/building")
        return [*map(str, files), *(f"in {self.name}'s queue: {job}" for job in queued)]


def _is_software_or_data(path):
    return path.name in ("data", "environments") or path.parent.name.startswith("environments-")


class Daemon:
    """The daemon, which is started again whenever it ends, as a service manager would do."""

    def __init__(self, installation):
        self.exits = []  # the statuses with which it ended by itself
        self._installation = installation
        self._stopping = False
        self._process = self._start()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._keeper.start()

    def _start(self):
        with open(self._installation.paths.log, "ab") as log:
            command = [sys.executable, "-m", "broker", "serve"]
            return subprocess.Popen(command, env=self._installation.env, stdout=log, stderr=log)

    def _keep(self):
        while (status := self._process.wait()) is not None and not self._stopping:
            if status != -9:
                self.exits.append(status)
                time.sleep(1)
            self._process = self._start()

    def kill(self):
        process = self._process
        process.kill()
        process.wait()

    def stop(self):
        self._stopping = True
        self._process.terminate()
        self._keeper.join()


class Arena:
    def __init__(self, root):
        # The boxes see only what was mounted before they started.
        disks = {name: Disk(root / "disks" / name) for name in SYSTEMS if name != "centre"}
        subprocess.run([LAB / "up.sh", *SYSTEMS], check=True, stdout=subprocess.DEVNULL)
        self._lab_processes = {each.pid for each in processes()}
        centre = lab.LAB_DIR / "centre"
        centre_root = Path(f"/proc/{(centre / 'init.pid').read_text().strip()}/root")
        disks["centre"] = Disk(root / "disks/centre", root=centre_root, enter=[centre / "enter"])
        self.root, self.inputs, self.ledger = root, root / "inputs", root / "ledger"
        self.sites = {name: Site(name, disks[name], root) for name in SYSTEMS}
        self.state, self.results = Disk(root / "home/state", 0o700), Disk(root / "disks/results")
        self.temporary = root / "tmp"
        self.inputs.mkdir()
        self.temporary.mkdir()
        prepare_inputs(self.inputs)
        (reference := root / REFERENCE).mkdir()
        (reference / "input").write_bytes(reference_data())
        self.reference = f"site://slurm{reference}"
        self.batches = []  # These have been acknowledged.
        self._ledgers = [self.ledger, centre_root / self.ledger.relative_to("/")]
        for ledger in self._ledgers:
            ledger.touch()
            ledger.chmod(0o666)
        self.broker = Installation(root / "home", self.results.path)
        self.broker.env["TMPDIR"] = str(self.temporary)
        self.broker.configure({name: site.settings for name, site in self.sites.items()})
        self.client = Client(self.broker.paths, autostart=False)
        self.daemon = Daemon(self.broker)

    def read_ledgers(self):
        return "".join(each.read_text() for each in self._ledgers)

    def pilots(self):
        """Map each packed attempt's token and slot to its pilot's token. Call it after the daemon stops."""
        with closing(sqlite3.connect(next(self.state.path.glob("*.db")))) as store:
            jobs = [json.loads(record) for [record] in store.execute("SELECT record FROM jobs")]
        attempts = [each for job in jobs for each in job.get("attempts", ()) if each.get("pilot")]
        return {"{}/{}".format(*each["place"]): each["pilot"] for each in attempts}

    def leftovers(self):
        at_home = [*self.temporary.iterdir(), *self.state.path.glob("depot/*")]
        return [*map(str, at_home), *(each for site in self.sites.values() for each in site.leftovers())]

    def stray_processes(self):
        """List the processes other than this one and the batch systems'. Call it after the daemon stops."""
        own = self._lab_processes | {int(file.read_text()) for file in lab.LAB_DIR.glob("*/*.pid")}
        own |= orphaned_starters(lab.LAB_DIR)
        permanent = re.compile(r"condor_(procd|shared_p|collecto|negotiat|startd)|slurmscriptd")
        return [
            f"the process {each.pid}: {each.command}"
            for each in processes()
            if each.pid not in own and not permanent.match(each.name)
        ]

    def preserve(self):
        """Copy out what is worth keeping, because the small disks end with the namespaces."""
        (kept := self.root / "kept").mkdir()
        disks = [self.state, *(site.disk for site in self.sites.values())]
        subprocess.run(["cp", "-a", *(each.path for each in disks), kept])
        (kept / "ledger").write_text(self.read_ledgers())
