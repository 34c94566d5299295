"""The lab's Slurm as every contender reaches it, and a daemon at its defaults in front of it."""

import shlex
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.lab import lab
from tests.sshd.relay import Relay
from tests.system.harness import open_directory, running

PORT = 2201
KEY = lab.LAB_DIR / "id_ed25519"


@dataclass
class Cluster:
    port: int
    here: Path  # private, with the .ssh/config that names the cluster `slurm`
    there: Path  # open to the lab's account

    @property
    def ssh_config(self):
        return self.here / ".ssh" / "config"

    @property
    def ssh(self):
        """Through a control master."""
        return ["ssh", "-F", str(self.ssh_config), f"-oControlPath={self.here}/master", "slurm"]

    def write_ssh_config(self):
        self.ssh_config.parent.mkdir()
        known_hosts = self.ssh_config.with_name("known_hosts")
        known_hosts.write_text(f"[127.0.0.1]:{self.port} {(lab.LAB_DIR / 'host_key.pub').read_text()}")
        self.ssh_config.write_text(
            f"Host slurm\nHostName 127.0.0.1\nPort {self.port}\nUser {lab.ACCOUNT}\nIdentityFile {KEY}\n"
            f"IdentitiesOnly yes\nBatchMode yes\nUserKnownHostsFile {known_hosts}\n"
        )

    def clear(self):
        """Cancel what a contender has left in the queue, so that the next finds the cluster empty."""
        ours = shlex.quote(f"{self.there}/")
        listing = f"squeue -h -O ArrayJobID:20,WorkDir:200,Command:200 | grep -F {ours} | cut -d' ' -f1"
        while ids := set(lab.admin("slurm", listing).stdout.split()):
            lab.admin("slurm", f"scancel {' '.join(ids)}")
            time.sleep(0.1)

    @contextmanager
    def daemon(self):
        site = lab.site_values("slurm") | {"ssh_config": str(self.ssh_config), "spool": f"{self.there}/spool"}
        with running(Path(tempfile.mkdtemp(dir=self.here)), {"slurm": site}) as broker:
            broker.client.sites()
            yield broker


@contextmanager
def on_slurm(round_trip_ms=0):
    with ExitStack() as stack:
        here = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port = stack.enter_context(Relay(PORT, delay=round_trip_ms / 2000)).port if round_trip_ms else PORT
        cluster = Cluster(port, here, stack.enter_context(open_directory()))
        cluster.write_ssh_config()
        subprocess.run([*cluster.ssh, "-MNf"], check=True)
        stack.callback(subprocess.run, [*cluster.ssh, "-qO", "exit"], check=True)
        stack.callback(cluster.clear)
        yield cluster


def timed(command, **settings):
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **settings)
    return time.perf_counter() - began
