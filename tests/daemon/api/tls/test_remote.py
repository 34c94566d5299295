"""Remote clients, from the real command to a real service on loopback."""

import asyncio
import os
from pathlib import Path

import pytest

from broker.client import AsyncClient, Client
from broker.client.submission import submit_request
from broker.model.errors import ForbiddenError, InvalidError
from broker.model.spec import Credential, Input, JobSpec
from broker.model.views import CHUNK_BYTES
from tests.cli.driver import Broker
from tests.daemon.api.tls.authority import INDEPENDENT, LIMITED, Identity
from tests.daemon.api.tls.gateway import serving
from tests.staging.archives import fill, results
from tests.system.running_jobs import WEB_SERVER, forwarding, page_at

pytestmark = pytest.mark.lab

CA = Identity("CN=Authority,O=Example")
ALICE, BOB, REVOKED = CA.issue("Alice"), CA.issue("Bob"), CA.issue("Revoked")


@pytest.fixture(scope="module")
def gateway():
    with serving(CA, CA.revocations(REVOKED)) as served:
        yield served


@pytest.fixture
def client_of(gateway, tmp_path):
    def make(identity):
        (work := tmp_path / "work").mkdir(exist_ok=True)
        (proxy := tmp_path / f"{identity.certificate.serial_number}.pem").write_bytes(
            identity.chain + identity.private
        )
        client = Broker(tmp_path, work)
        client.env |= {
            "BROKER_URL": gateway.url,
            "X509_USER_PROXY": str(proxy),
            "X509_CERT_DIR": str(gateway.etc / "ca.pem"),
        }
        return client

    return make


def use(client, monkeypatch):
    for name in ("BROKER_HOME", "BROKER_URL", "X509_USER_PROXY", "X509_CERT_DIR"):
        monkeypatch.setenv(name, client.env[name])


def test_run_sends_inputs_and_brings_back_only_results(gateway, client_of, tmp_path):
    alice = client_of(ALICE.proxy().proxy())
    (alice.directory / "data").mkdir()
    (alice.directory / "data/large").write_bytes(large := os.urandom(CHUNK_BYTES + 1000))
    (tmp_path / "outside").write_text("out ")
    (alice.directory / "token").write_text("secret")
    script = 'mkdir made; cp data/large made/copy; cat outside "$BEARER_TOKEN_FILE"'
    options = ("--in", "data", "--in", str(tmp_path / "outside"), "--credential", "token")
    assert alice("run", *options, "--", "sh", "-c", script).stdout == "out secret"
    assert (alice.directory / "made/copy").read_bytes() == large
    assert {each.name for each in alice.directory.iterdir() if not each.suffix} == {"data", "made", "token"}
    alice("clean")
    assert not list(gateway.shelf.glob("*/"))


def test_fetch_waits_for_the_end_and_happens_once(gateway, client_of, tmp_path):
    alice = client_of(ALICE)
    job = alice.submit("--hold", "--", "sh", "-c", "echo made >result")
    assert {each.stat().st_uid for each in gateway.shelf.rglob("*")} == {gateway.uid}
    assert "has not ended" in alice.refusal("fetch", job)
    alice("release", job)
    alice.await_state(job, "done")
    alice("fetch", job, "--to", str(tmp_path / "elsewhere"))
    assert (tmp_path / "elsewhere/result").read_text() == "made\n"
    assert "fetched already" in alice.refusal("fetch", job)


@pytest.mark.slow
def test_a_remote_client_looks_into_its_running_job(client_of):
    alice = client_of(ALICE)
    job = alice.submit("--", "perl", "-e", WEB_SERVER)
    with alice.start("cat", "-f", job, "port") as following:
        port = following.stdout.readline()
        following.terminate()
    assert alice("shell", job, "--", "cat", "port").stdout == port
    with forwarding(alice, job, port.strip()) as (_, address):
        assert page_at(address) == f"job {job}"
    assert Path(alice("fetch", job).stdout.strip(), "port").read_text() == port
    alice("cancel", job)
    alice("wait", job, status=1)


def test_files_keep_their_rules_on_the_way_through_the_gateway(gateway, client_of):
    alice = client_of(ALICE)
    fill(alice.directory, {"data": "old", "notes.tmp": "", "secret": "", ".brokerignore": "*.tmp"})
    (alice.directory / "data").chmod(0o640)
    os.utime(alice.directory / "data", ns=(0, 10**18 + 1))
    script = "ls; stat -c '%a %.9Y' data; printf new >data"
    said = alice("run", "--in", ".", "--exclude", "secret", "--", "sh", "-c", script).stdout
    assert said.split() == ["data", "640", "1000000000.000000001"]
    job = alice.json("show", "last")["id"]
    assert {name: text for name, text in results(alice.directory).items() if "data" in name} == {
        "data": "old",
        f"data.{job}": "new",
    }
    assert alice("run", "--in", ".", "--", "ls").stdout.split() == ["data", "secret"]
    assert "cannot read data from this machine later" in alice.refusal(
        "submit", "--in-late", "data", "--", "true"
    )


def test_fetch_all_brings_what_a_failed_job_left_at_its_site(gateway, client_of):
    alice = client_of(ALICE)
    alice("run", "--out", "reslt", "--out-dir", "out", "--", "sh", "-c", "printf made >result", status=1)
    alice("fetch", "--all", "last")
    assert (alice.directory / "out/result").read_text() == "made"
    alice("clean")
    assert not list(gateway.shelf.glob("*/"))


def test_a_refused_submit_leaves_nothing_at_the_gateway(gateway, client_of):
    alice = client_of(ALICE)
    before = set(gateway.shelf.glob("*/"))
    (alice.directory / "huge").write_bytes(bytes(4 * CHUNK_BYTES))
    assert "max_upload" in alice.refusal("submit", "--in", "huge", "--", "true")
    assert "nowhere" in alice.refusal("submit", "--site", "nowhere", "--", "true")
    assert "only under" in alice.refusal("submit", "--stdout", "../log", "--", "true")
    assert set(gateway.shelf.glob("*/")) == before


def test_a_credential_is_read_as_its_owner(gateway, client_of, monkeypatch):
    use(client_of(ALICE), monkeypatch)
    [store] = gateway.etc.glob("state/*.db")  # which the service itself can read
    spec = JobSpec(("true",), str(gateway.shelf.parent), credentials=(Credential(str(store)),))
    with pytest.raises(InvalidError, match="Permission denied"):
        Client().connection.fetch(submit_request([spec]))


def test_the_async_client_submits_and_wait_brings_the_results(client_of, monkeypatch):
    use(alice := client_of(ALICE), monkeypatch)
    (alice.directory / "a").write_text("text")

    async def submit():
        async with AsyncClient() as client:
            job = await client.submit(JobSpec(("cp", "a", "b"), str(alice.directory), inputs=(Input("a"),)))
            return (await client.wait(job))[0].id

    alice("wait", asyncio.run(submit()))
    assert (alice.directory / "b").read_text() == "text"


async def status():
    async with AsyncClient() as client:
        return await client.status()


REFUSED = {
    "expired": (CA.issue("Alice", days=-1), "has expired"),
    "expired proxy": (ALICE.proxy(days=-1), "has expired"),
    "revoked": (REVOKED, "has been revoked"),
    "proxy of a revoked one": (REVOKED.proxy(), "has been revoked"),
    "foreign": (Identity("CN=Other").issue("Alice"), "does not trust its issuer"),
    "unmapped": (CA.issue("Nobody").proxy(), '"/O=Example/CN=Nobody" is not in the grid-mapfile'),
    "no proxy, but named like one": (Identity("CN=1,CN=Alice,O=Example", CA), "not in the grid-mapfile"),
    "proxy with another's name": (BOB.proxy(name="CN=1,CN=Alice,O=Example"), "refuses the certificate"),
    "ambiguous": (Identity("O=Example/CN=Alice", CA), "could be read as two names"),
    "root": (CA.issue("Root"), "is mapped to root"),
    "the service's account": (CA.issue("Service"), "which no remote client may be"),
    "limited": (ALICE.proxy(LIMITED), "make a full one"),
    "full under limited": (ALICE.proxy(LIMITED).proxy(), "make a full one"),
    "independent": (ALICE.proxy(INDEPENDENT), "make a full one"),
}


@pytest.mark.parametrize(("identity", "message"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_says_why(client_of, monkeypatch, identity, message):
    use(client_of(identity), monkeypatch)
    with pytest.raises(ForbiddenError, match=message):
        asyncio.run(status())


def test_the_gridmap_and_the_crl_are_read_again(gateway, client_of):
    client = client_of(newcomer := CA.issue("Newcomer"))
    assert "not in the grid-mapfile" in client.refusal("ps")
    gridmap, crl = gateway.etc / "gridmap", gateway.etc / "crl.pem"
    gridmap.write_text(gridmap.read_text() + gridmap.read_text().replace("CN=Alice", "CN=Newcomer"))
    client("ps")
    crl.write_text("damaged")
    assert "ask its administrator" in client.refusal("ps")
    crl.write_bytes(CA.revocations(REVOKED, newcomer))
    assert "has been revoked" in client.refusal("ps")


def test_a_gateway_from_another_authority_is_not_trusted(client_of, tmp_path):
    alice = client_of(ALICE)
    (tmp_path / "other.pem").write_bytes(Identity("CN=Other").chain)
    alice.env["X509_CERT_DIR"] = str(tmp_path / "other.pem")
    assert "is not trusted" in alice.refusal("ps")


def test_a_script_is_translated_with_the_gateways_mappings(client_of):
    alice = client_of(ALICE)
    (alice.directory / "job.sh").write_text("#$ -l rmem=1M\ntrue\n")
    job = alice.submit("--portable", "--hold", "job.sh")
    assert alice.json("show", job)["spec"]["resources"] == {"memory_total": 2**20}
    alice("cancel", job)
