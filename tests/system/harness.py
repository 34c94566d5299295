"""A real daemon with a home of its own, for tests that drive the whole product.

with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
    job = broker.sh("echo hello")
    assert broker.finish(job).state == "done"

`broker(...)` runs the command itself, and `broker.client` is the library.
"""

import re
import shutil
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import tomlkit
from prometheus_client.parser import text_string_to_metric_families

from broker.client import Client
from broker.client.stop import stop_daemon
from broker.client.wire import Request
from broker.model.errors import BrokerError
from broker.model.spec import JobSpec
from broker.model.states import Control
from tests.cli.driver import Broker, until
from tests.lab import lab

QUICK = {"poll": "1s", "refresh": "5s", "grace": "2s"}


def local_site(directory, **keys):
    return {"scheduler": "direct", "spool": str(directory / "spool"), "cpus": 8, **QUICK, **keys}


def lab_site(name, shared, **keys):
    """`shared` is from `open_directory`."""
    return {**lab.site_values(name), "spool": str(shared / f"spool-{name}"), **QUICK, **keys}


@contextmanager
def open_directory():
    """One that the lab's account can use too, as pytest's own are private."""
    directory = Path(tempfile.mkdtemp(prefix="broker-test-", dir="/var/tmp"))
    directory.chmod(0o777)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


class Installation(Broker):
    def __init__(self, home, directory):
        super().__init__(home, directory)
        self.client = Client(self.paths)

    def configure(self, sites, **tables):
        self.config.write_text(tomlkit.dumps({"sites": sites, **tables}))

    def job(self, *command, **fields):
        return self.client.submit(
            JobSpec(command=tuple(map(str, command)), directory=str(self.directory), **fields)
        )

    def sh(self, script, *arguments, **fields):
        return self.job("sh", "-c", script, "sh", *arguments, **fields)

    def finish(self, job):
        self.client.wait(job)
        return self.client.job(job)

    def reach(self, job, state, reason=""):
        def there():
            view = self.client.job(job)
            return view if view.state == state and re.search(reason, view.reason or "") else None

        try:
            return until(there)
        except AssertionError:
            raise AssertionError(
                f"job {job} never became {state} ({reason}): {self.client.job(job)}"
            ) from None

    def site(self, name):
        return next(site for site in self.client.sites() if site.name == name)

    def read(self, name):
        return (self.directory / name).read_text()

    def kill(self):
        self.kill_daemon(self.client.status().pid)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        request = Request("GET", "status")
        request.target = "/metrics"
        families = text_string_to_metric_families(self.client.connection.fetch(request).decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    @property
    def log(self):
        return Path(self.paths.log).read_text(errors="replace") if Path(self.paths.log).exists() else ""


@contextmanager
def running(directory, sites, **tables):
    """The daemon starts at its first use. At the end its jobs are cancelled, and its log is checked."""
    home, work = directory / "home", directory / "work"
    home.mkdir(parents=True, exist_ok=True)
    work.mkdir(exist_ok=True)
    broker = Installation(home, work)
    broker.configure(sites, **tables)
    try:
        yield broker
    finally:
        with suppress(BrokerError):
            if broker.client.connection.is_up() and (left := broker.client.jobs(fold=True)):
                broker.client.control(Control.CANCEL, *(job.id for job in left))
                _await_clean_spools(sites, patience_s=10)
        stop_daemon(broker.paths)
    assert "Traceback" not in broker.log


def leftovers(site):
    """What is in a site's spool besides the installation's own directory."""
    own = re.compile(r"inbox|format-\d+|cache|kept")
    spool = Path(site.get("spool", "/nonexistent"))
    return [path for path in (*spool.glob("*/*"), *spool.glob("*/inbox/*")) if not own.fullmatch(path.name)]


def _await_clean_spools(sites, patience_s):
    deadline = time.monotonic() + patience_s
    while any(map(leftovers, sites.values())) and time.monotonic() < deadline:
        time.sleep(0.05)
