"""One user of a service cannot crowd out or stall the others."""

import os
import signal
import socket
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from broker.daemon.api.listeners import SPARE_CONNECTIONS
from broker.daemon.hooks import runner
from broker.engine.placement.start_upload import MAX_UPLOADS
from tests.cli.driver import gated, until
from tests.daemon.multiuser.service import ACCOUNT, PHYSICS, owned, python_for_all, service_of
from tests.sshd.server import Sshd, descendants, free_port
from tests.system.harness import QUICK

pytestmark = pytest.mark.lab

MAX_OPEN = 3
# Opens so many connections, sends each the request, prints how the last is answered, and keeps them all.
CONNECT = """
import os, signal, socket, sys
for peer in (peers := [socket.socket(socket.AF_UNIX) for _ in range(int(sys.argv[1]))]):
    peer.connect(os.environ["BROKER_HOME"] + "/broker.sock")
    if request := sys.argv[2]:
        peer.sendall(f"{request} HTTP/1.0\\r\\n\\r\\n".encode())
        status = peer.recv(12)
print((status if request else peer.recv(12)).split()[1].decode())
signal.pause()
"""
HURRY = """
from broker.client import Client
client = Client()
try:
    for _ in range(1000):
        client.status()
except Exception as error:
    print(error)
"""
SUBMIT_MANY = """
import os, sys
from broker.client import Client
from broker.model.spec import JobSpec
client = Client()
spec = JobSpec(command=("true",), directory=os.getcwd(), hold=True)
print(*client.submit_all([spec] * int(sys.argv[1])))
"""


@pytest.fixture(scope="module")
def service():
    with python_for_all() as python, Sshd() as sshd, service_of(python) as service:
        key = owned(service.root / "key", sshd.key.read_text(), ACCOUNT)
        site = {"scheduler": "direct", "cpus": 16, **QUICK, **sshd.config(user=None, key=None)}
        site["community"] = {"physics": {"user": sshd.user, "key": str(key), "groups": [PHYSICS]}}
        service.port = free_port()
        service.limit = lambda **limits: service.configure(
            {"common": site},
            {"max_open": MAX_OPEN, **limits},
            hooks={"on_end": ["sh", "-c", 'touch "$BROKER_DIRECTORY/hook-$BROKER_JOB_ID"']},
            metrics={"listen": service.port},
        )
        service.limit()
        service.start()
        yield service


@contextmanager
def worker_stopped(service, person):
    def is_worker(pid):
        with suppress(OSError):
            process = Path(f"/proc/{pid}")
            return (
                process.owner() == person.name and b"multiuser.worker" in (process / "cmdline").read_bytes()
            )

    (pid,) = filter(is_worker, descendants(service.process.pid))
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_open_requests_are_bounded_for_each_user(service):
    with service.eve.running("-c", CONNECT, MAX_OPEN, "GET /v1/events?follow=true") as said:
        assert said.readline() == "200\n"
        assert "`max_open`" in service.eve.call("GET", "/v1/status")
        assert service.bob.json("sites")
    until(lambda: "refused" not in service.eve.call("GET", "/v1/status"))


def test_connections_without_a_request_are_bounded_for_each_user(service):
    with service.eve.running("-c", CONNECT, MAX_OPEN + SPARE_CONNECTIONS + 1, "") as said:
        assert said.readline() == "503\n"
        assert "too many connections" in service.eve("ps", status=2)
        assert service.bob.json("sites")
    until(lambda: "refused" not in service.eve.call("GET", "/v1/status"))


def test_connections_to_the_metrics_port_are_bounded(service):
    with ExitStack() as held:
        for _ in range(SPARE_CONNECTIONS + 1):
            peer = held.enter_context(socket.create_connection(("127.0.0.1", service.port), 60))
        assert peer.recv(12) == b"HTTP/1.1 503"


def test_a_stopped_worker_delays_only_its_users_hooks_and_transfers(service):
    ada, bob, gate = service.ada, service.bob, service.root / "gate"
    jobs = {person: person("submit", "--", *gated(gate)) for person in (bob, ada)}
    for person, job in jobs.items():
        until(lambda person=person, job=job: person.json("show", job)["state"] == "running")
    # Jobs of different shapes do not share an upload.
    sent = [bob("submit", "--hold", "--time", f"{n + 1}h", "--", "true") for n in range(MAX_UPLOADS)]
    cancelled = bob.python("-c", SUBMIT_MANY, runner.PAGE + 10).split()
    with worker_stopped(service, bob):
        bob("cancel", *cancelled)
        bob("release", *sent)
        gate.touch()
        ada("wait", jobs[ada])
        later = ada("submit", "--", "true")
        until((ada.directory / f"hook-{later}").exists)
        assert not list(bob.directory.glob("hook-*"))
    bob("wait", jobs[bob], *sent)
    until(lambda: len(list(bob.directory.glob("hook-*"))) == len(cancelled) + len(sent) + 1)


def test_the_rate_is_bounded_for_each_user(service):
    service.limit(max_rate=2)
    service.ops("reload")
    assert "`max_rate`" in service.eve.python("-c", HURRY)
    assert service.bob.json("sites")
    service.limit()
    service.ops("reload")
