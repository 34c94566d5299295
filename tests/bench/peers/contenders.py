"""Contenders are context managers. They yield `run(work, directory, limit_s)`, which returns the seconds."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from broker.model.indices import Indices
from broker.model.resources import Needs
from broker.model.spec import Array, Input, JobSpec
from tests.bench.on_slurm import KEY, timed
from tests.lab import lab
from tests.store.server import PASSWORD, running_server

HERE = Path(__file__).parent
PEERS_DIR = Path(os.environ.get("PEERS_DIR", "/var/tmp/broker-peers"))
ON_THE_LOGIN_NODE = {"psij", "hyperqueue"}


@contextmanager
def script(cluster):
    def run(work, directory, _limit_s):
        words = [str(work.size), "packed" if work.packed else "staged", f"{directory}-there"]
        return timed([HERE / "by_hand.sh", *words, *cluster.ssh], cwd=directory)

    yield run


@contextmanager
def broker_command(cluster):
    """The time includes the start of Python."""

    def run(work, directory, _limit_s):
        job = work.job(1)
        command = [Path(sys.executable).with_name("broker"), "run", "--in", *job["inputs"], "--"]
        return timed([*command, *job["command"]], cwd=directory, env=broker.env)

    with cluster.daemon() as broker:
        yield run


@contextmanager
def broker_library(cluster, *, as_array, pack=False):
    def run(work, directory, _limit_s):
        jobs = [work.job("{index}")] if as_array else work.jobs
        common = {"directory": str(directory), "needs": Needs(pack=pack)}
        common["array"] = Array(Indices.span(1, work.size)) if as_array else None
        began = time.perf_counter()
        ids = [
            broker.client.submit(
                JobSpec(tuple(job["command"]), inputs=tuple(map(Input, job["inputs"])), **common)
            )
            for job in jobs
        ]
        *_, last = broker.client.progress(*ids)
        seconds = time.perf_counter() - began
        assert last.counts == {"done": work.size}, last
        return seconds

    with cluster.daemon() as broker:
        yield run


@contextmanager
def peer(cluster, name, *, postgresql=False, **settings):
    """`settings` go to its driver."""
    settings |= {"port": cluster.port, "user": lab.ACCOUNT, "key": str(KEY), "there": str(cluster.there)}
    home = Path(tempfile.mkdtemp(dir=cluster.here))
    (home / ".ssh").symlink_to(cluster.ssh_config.parent)
    environment = {"HOME": str(home), "PATH": f"{PEERS_DIR}/{name}/bin:/usr/bin:/bin"}

    def answer():
        line = driver.stdout.readline()
        assert line, f"{name} has failed:\n{(home / 'log').read_text()[-3000:]}"
        return line

    def run(work, directory, limit_s):
        order = {"jobs": work.jobs, "directory": str(directory), "limit_s": limit_s}
        print(json.dumps(order), file=driver.stdin, flush=True)
        if (seconds := json.loads(answer())) is None:
            driver.wait()
        return seconds

    with ExitStack() as stack:
        if postgresql:
            settings["database"] = stack.enter_context(_database())
        log, pipe = stack.enter_context(open(home / "log", "w")), subprocess.PIPE
        streams = {"stdin": pipe, "stdout": pipe, "stderr": log, "text": True}
        command = _driver_command(cluster, name, settings)
        driver = stack.enter_context(subprocess.Popen(command, cwd=home, env=environment, **streams))
        answer()
        yield run


def _driver_command(cluster, name, settings):
    python = PEERS_DIR / name / "bin" / "python"
    assert python.exists(), f"{name} is not installed; run {HERE}/setup.sh"
    # The lab's account may not be able to read the checkout.
    drivers = shutil.copytree(HERE / "drivers", cluster.there / "drivers", dirs_exist_ok=True)
    command = [str(python), f"{drivers}/with_{name}.py", json.dumps(settings)]
    return [*cluster.ssh, shlex.join(command)] if name in ON_THE_LOGIN_NODE else command


@contextmanager
def _database():
    with running_server() as server:
        server.sql("CREATE DATABASE aiida OWNER broker")
        yield {
            "directory": str(server.directory),
            "name": "aiida",
            "username": "broker",
            "password": PASSWORD,
        }
