"""What the socket and the metrics port offer, and to whom."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from broker.client.wire import Request
from broker.daemon.api.routes import health
from broker.model.errors import UnavailableError
from tests.daemon.plain_http import from_metrics_port
from tests.sshd.server import free_port
from tests.system.harness import local_site, open_directory, running

_ASK = """\
import os, socket, sys
os.setgroups([]), os.setgid(65534), os.setuid(65534)  # only now: Python itself may be out of its reach
peer = socket.socket(socket.AF_UNIX)
peer.connect(sys.argv[1])
peer.sendall(f"{sys.argv[2]} HTTP/1.0\\r\\n\\r\\n".encode())
print(peer.makefile().read())
"""


@pytest.fixture(scope="module")
def broker():
    metrics = {"listen": free_port()}
    with open_directory() as base, running(base, {"here": local_site(base)}, metrics=metrics) as broker:
        broker.client.status()
        yield broker


def test_the_api_description_is_valid(broker):
    document = broker.client.connection.json(Request("GET", "openapi.json"))
    OpenAPIV31SpecValidator(document).validate()
    assert {"/v1/jobs", "/v1/jobs/{id}/why", "/healthz"} <= set(document["paths"])


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_both_doors_answer_probes(broker, path):
    request = Request("GET", "status")
    request.target = path
    assert broker.client.connection.json(request) == json.loads(from_metrics_port(broker, path).text) == "ok"


@pytest.mark.parametrize("probe", [health.healthy, health.ready])
async def test_a_stalled_loop_fails_both_probes(probe):
    loop = SimpleNamespace(stepped_at=time.monotonic() - health.STALLED_AFTER_S - 1, problem=None)
    with pytest.raises(UnavailableError, match="stalled"):
        await probe(SimpleNamespace(loop=loop, stopping=SimpleNamespace(is_set=bool)))


def test_the_metrics_port_has_no_api(broker):
    assert from_metrics_port(broker, "/v1/jobs").status == 404
    assert from_metrics_port(broker, "/v1/stop", "POST").status == 404


@pytest.mark.lab
def test_another_user_cannot_use_a_personal_daemon(broker):
    def ask(request):
        command = [sys.executable, "-I", "-c", _ASK, broker.paths.socket, request]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.stdout + done.stderr

    broker.home.chmod(0o755)
    pid = broker.client.status().pid
    assert "PermissionError: [Errno 13]" in ask("GET /v1/jobs")
    os.chmod(broker.paths.socket, 0o666)
    for request in ("GET /v1/jobs", "GET /metrics", "POST /v1/stop"):
        assert "another user's" in ask(request)
    assert broker.client.status().pid == pid
