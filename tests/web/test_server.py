"""The guards of `broker web`, over a real daemon."""

import re
from urllib.parse import urlsplit

import pytest

from tests.daemon.plain_http import fetch
from tests.system.harness import local_site, running
from tests.web.browser import page


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    directory = tmp_path_factory.mktemp("web")
    with running(directory, {"here": local_site(directory)}) as broker, page(broker) as address:
        yield broker, address


def test_the_page_needs_its_secret_address(scene):
    _, address = scene
    origin, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/([\w-]{32})/", address).groups()
    for path in ("/", "/overview", f"/{token[:-1]}/", f"/{token}x/overview", f"/x/{token}/", "/%C3%A9/"):
        refusal = fetch(origin + path)
        assert refusal.status == 403
        assert token not in refusal.text
    for host in ("elsewhere.example", "127.0.0.1.example:80", "localhost.example", ""):
        assert fetch(address, Host=host).status == 403
    assert fetch(address, Host="localhost:8000").status == 200
    assert fetch(address.rstrip("/")).headers["Location"] == f"/{token}/"
    assert "default-src 'none'" in fetch(address).headers["Content-Security-Policy"]


def test_the_server_is_read_only_and_serves_only_its_own_files(scene):
    _, address = scene
    assert fetch(f"{address}overview", "POST").status == 405
    for path in ("v1/jobs", "server.py", "../server.py", "%2E%2E/server.py"):
        assert fetch(address + path).status == 404
    assert "there is no job 99" in fetch(f"{address}why/99").text
    assert fetch(f"{address}why/..%2F..%2Fstatus").status == 400


def test_a_port_that_cannot_be_had_is_named(scene):
    broker, address = scene
    assert "leave --port out" in broker.refusal("web", "--port", str(urlsplit(address).port))
    assert "up to 65535" in broker.refusal("web", "--port", "70000")


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("overview?state=lost", "state cannot be 'lost'"),
        ("overview?start=-1", "start cannot be '-1'"),
        ("overview?array=99", "there is no job 99"),
        ("overview?text=%00", "text cannot be"),
        ("diagnosis?id=x", "'x' is not a job id"),
    ],
)
def test_a_bad_address_is_refused_with_its_cause(scene, path, complaint):
    refusal = fetch(scene[1] + path)
    assert refusal.status == 400
    assert complaint in refusal.text
