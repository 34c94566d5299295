"""Sources and targets on servers and at other sites."""

import os
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import msgspec
import pytest

from broker.engine.placement.start_upload import MAX_UPLOADS
from broker.model.indices import Indices
from broker.model.resources import Resources
from broker.model.spec import Array, IfExists, Input, Output, Stream
from broker.model.states import Cause, Control
from tests.cli.driver import until
from tests.sshd.server import Sshd, free_port
from tests.staging import servers
from tests.staging.archives import contents, fill, results
from tests.system.harness import Installation, local_site, running

SERVERS = ["http", "https", "ftp", "sftp", "site"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    top = tmp_path_factory.mktemp("urls")
    (root := top / "served").mkdir()
    sites = {"here": local_site(top), "store": local_site(top / "store", enabled=False)}
    with running(top, sites) as broker, ExitStack() as stack:
        broker.env |= {"SSL_CERT_FILE": str(pem := servers.certificate(top / "ours.pem")), "no_proxy": "*"}
        broker("sites")  # starts the daemon with these variables, and a home of its own
        web = stack.enter_context(servers.web(root))
        urls = {
            "http": web.url,
            "https": stack.enter_context(servers.web(root, pem)).url,
            "ftp": stack.enter_context(servers.ftp(root)),
            "sftp": stack.enter_context(servers.sftp(root, broker.home / ".ssh/known_hosts")),
            "site": f"site://store{root}",
            "file": f"file://{root}",
        }
        yield SimpleNamespace(broker=broker, root=root, web=web, urls=urls)
        told = [
            *broker.client.events(after=0),
            *(broker.client.job(job.id) for job in broker.client.jobs(all=True)),
        ]
        assert "s3cret" not in msgspec.json.encode(told).decode() + broker.log


@pytest.fixture
def broker(world, tmp_path):
    return Installation(world.broker.home, tmp_path)


@pytest.fixture
def served(world, tmp_path):
    """A directory of this test's own on every server."""
    (directory := world.root / tmp_path.name).mkdir()
    urls = {scheme: f"{url}/{directory.name}" for scheme, url in world.urls.items()}
    return SimpleNamespace(directory=directory, urls=urls, path=f"/{directory.name}")


@pytest.mark.parametrize("scheme", [*SERVERS, "file"])
def test_inputs_outputs_and_streams(broker, served, scheme):
    url, big = served.urls[scheme], "0123456789" * 150_000
    fill(served.directory, given := {"it's $(x) å": "odd", "big": big, "in": "typed"})
    job = broker.sh(
        'cat it* -; mkdir -p d/e; cp copy d/e/"a #?%"; : >d/empty',
        inputs=(Input(f"{url}/it's%20$(x)%20%C3%A5"), Input(f"{url}/big", "copy")),
        outputs=(Output("d", f"{url}/new/"), Output("copy", f"{url}/renamed")),
        stdin=Stream(f"{url}/in"),
        stdout=Stream(f"{url}/log"),
    )
    view = broker.finish(job)
    assert view.state == "done", view.reason
    sent = {"new/d/e/a #?%": big, "new/d/empty": "", "renamed": big, "log": "oddtyped"}
    assert contents(served.directory) == given | sent
    assert (results(broker.directory), b"".join(broker.client.logs(job))) == ({}, b"oddtyped")


@pytest.mark.parametrize("scheme", ["ftp", "sftp", "site"])
def test_a_directory_is_fetched_whole_and_does_not_come_home(broker, served, scheme):
    fill(served.directory, {"d/a b": "1", "d/.e/f": "2"})
    broker.finish(broker.sh("cat d/a* d/.e/f >r", inputs=(Input(f"{served.urls[scheme]}/d/"),)))
    assert results(broker.directory) == {"r": "12"}


@pytest.mark.parametrize("scheme", ["http", "ftp", "sftp", "site"])
def test_creation_flags_hold_on_servers(broker, served, scheme):
    fill(served.directory, dict.fromkeys(IfExists, "old") | {"same": "new"})
    outputs = [Output("r", f"{served.urls[scheme]}/{flag}", if_exists=flag) for flag in IfExists]
    view = broker.finish(
        broker.sh("echo -n new >r", outputs=(*outputs, Output("r", f"{served.urls[scheme]}/same")))
    )
    assert contents(served.directory) == {
        "keep-both": "old",
        f"keep-both.{view.id}": "new",
        "keep-old": "old",
        f"keep-old.{view.id}": "new",
        "overwrite": "new",
        "append": "oldnew",
        "same": "new",
    }
    assert (view.state, len(view.notes)) == ("done", 2)


@pytest.mark.parametrize("scheme", SERVERS)
def test_a_missing_file_fails_only_its_job(broker, served, scheme):
    fill(served.directory, {"1": ""})
    job = broker.job(
        "true", inputs=(Input(served.urls[scheme] + "/{index}"),), array=Array(Indices.of([1, 2]))
    )
    first, second = broker.client.wait(job)
    assert (first.state, second.state, second.cause) == ("done", "failed", Cause.MISSING_INPUT)
    assert f"{served.path}/2: " in second.reason and "check the URL" in second.reason


@pytest.mark.parametrize("scheme", ["http", "ftp", "sftp"])
def test_a_wrong_password_fails_the_job_and_its_results_come_home(broker, served, scheme):
    url = served.urls[scheme].replace("s3cret", "s3cret-not")
    fetching = broker.job("true", inputs=(Input(f"{url}/f"),))
    sending = broker.sh("echo -n r >r", outputs=(Output("r", f"{url}/r"),))
    for view in map(broker.finish, (fetching, sending)):
        assert view.state == "failed" and "password" in view.reason
    assert "came home instead" in view.reason
    assert (results(broker.directory), contents(served.directory)) == ({"r": "r"}, {})


def test_servers_that_are_not_known_are_not_trusted(broker, served, tmp_path):
    fill(served.directory, {"f": ""})
    pem = servers.certificate(tmp_path / "strangers.pem")
    with servers.sftp(served.directory) as sftp, servers.web(served.directory, pem) as web:
        for url, said in ((sftp, "host key"), (web.url, "certificate is not trusted")):
            view = broker.finish(broker.job("true", inputs=(Input(f"{url}/f"),)))
            assert view.state == "failed" and said in view.reason
        assert not web.requests
        fill(broker.home, {".ssh/config": "UserKnownHostsFile none\n"})
        assert "host key" in broker.finish(broker.job("true", inputs=(Input(f"{sftp}/f"),))).reason
        (broker.home / ".ssh/config").unlink()


@pytest.mark.parametrize(("fault", "said"), [(503, "503 Service Unavailable"), ("cut", "cut off")])
def test_a_passing_fault_is_outlasted_and_not_held_against_the_site(world, broker, served, fault, said):
    fill(served.directory, {"f": "text"})
    world.web.faults[f"{served.path}/f"] = fault
    job = broker.job("cp", "f", "r", inputs=(Input(f"{served.urls['http']}/f"),))
    broker.reach(job, "waiting", said)
    assert "upload failed" not in str(broker.client.why(job)) and broker.site("here").state == "up"
    assert broker.finish(broker.job("true")).state == "done"
    world.web.faults.clear()
    assert len(broker.finish(job).attempts) == 1
    assert results(broker.directory) == {"r": "text"}


@pytest.mark.parametrize("scheme", ["http", "ftp", "sftp"])
def test_a_job_waits_for_a_server_that_is_down(broker, scheme):
    job = broker.job("true", inputs=(Input(f"{scheme}://{servers.LOGIN}@127.0.0.1:{free_port()}/f"),))
    broker.reach(job, "waiting", "could not be fetched: .*Connection refused")
    broker.client.control(Control.CANCEL, job)
    assert broker.finish(job).state == "cancelled"


def test_slow_transfers_hold_up_no_small_job(world, broker, served):
    fill(served.directory, {"f": ""})
    world.web.faults[f"{served.path}/f"] = gate = threading.Event()
    inputs = (Input(f"{served.urls['http']}/f"),)
    slow = [broker.job("true", inputs=inputs, resources=Resources(walltime_s=60 + n)) for n in range(5)]
    until(lambda: world.web.requests.count(("GET", f"{served.path}/f")) == MAX_UPLOADS)
    assert broker.finish(broker.job("true")).state == "done"
    gate.set()
    assert {view.state for view in broker.client.wait(*slow)} == {"done"}


def test_transfers_survive_a_crash(world, broker, served):
    url, asked = served.urls["http"], world.web.requests
    fill(served.directory, {"f": "new", "sum": "old"})
    world.web.faults |= {f"{served.path}/f": (gate := threading.Event()), f"{served.path}/last": 503}
    outputs = (Output("f", f"{url}/sum", if_exists=IfExists.APPEND), Output("f", f"{url}/last"))
    job = broker.job("true", inputs=(Input(f"{url}/f"),), outputs=outputs)
    until(lambda: ("GET", f"{served.path}/f") in asked)
    for then in (gate.set, world.web.faults.clear):
        broker.kill()
        then()
        world.broker("sites")
        if world.web.faults:
            broker.reach(job, "staging-out", "not transferred: .*503")
    assert broker.finish(job).state == "done"
    assert contents(served.directory) == {"f": "new", "sum": "oldnew", "last": "new"}
    until(lambda: not os.listdir(broker.home / "state/depot"))


def test_the_command_line_takes_urls_and_refuses_other_schemes(broker, served):
    fill(served.directory, {"f": "text"})
    url = served.urls["ftp"]
    job = broker.submit("--in", f"{url}/f", "--out", f"a=b={url}/copy", "--", "cp", "f", "a=b")
    broker("wait", job)
    assert contents(served.directory) == {"f": "text", "copy": "text"}
    assert "me:***@" in (shown := broker("show", job, "--json").stdout) and "s3cret" not in shown
    assert "gsiftp is not among" in broker.refusal("submit", "--in", "gsiftp://example.org/f", "--", "true")
    assert "write NAME=URL" in broker.refusal("submit", "--out", f"{url}/f", "--", "true")


@pytest.mark.lab
@pytest.mark.slow
def test_openssh_serves_a_site_over_its_login_and_sftp_by_key(tmp_path):
    with Sshd(options={"Subsystem": "sftp internal-sftp"}) as sshd:
        sites = {
            "here": local_site(tmp_path),
            "far": {**sshd.config(), "scheduler": "direct", "enabled": False},
        }
        with running(tmp_path, sites) as broker:
            settings = f"IdentityFile {sshd.key}\nUserKnownHostsFile {sshd.known_hosts}\nUser {sshd.user}\n"
            fill(broker.home, {".ssh/config": settings})
            fill(sshd.home, {"f": (text := "x" * 5_000_000)})
            broker("run", "--in", "site://far/~/f", "--out", "f=site://far/~/d/g", "--", "true")
            assert sshd.count("Accepted publickey") == 1
            url = f"sftp://127.0.0.1:{sshd.port}{sshd.home}"
            broker("run", "--in", f"{url}/d/g", "--out", f"g={url}/e/h", "--", "true")
            assert (sshd.home / "e/h").read_text() == text
