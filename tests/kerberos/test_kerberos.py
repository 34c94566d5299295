"""Logins to a real sshd that takes nothing but tickets from a real KDC."""

import pytest

from tests.cli.driver import gated, until
from tests.kerberos.realm import running_realm
from tests.sshd.relay import Relay
from tests.sshd.server import Sshd
from tests.system.harness import QUICK, open_directory, running

pytestmark = [pytest.mark.lab, pytest.mark.slow]

ONLY_KERBEROS = {
    "PubkeyAuthentication": "no",
    "GSSAPIAuthentication": "yes",
    "GSSAPIStrictAcceptorCheck": "no",
}


@pytest.fixture
def realm(monkeypatch):
    with (
        open_directory() as directory,
        running_realm(directory) as realm,
    ):  # sshd reads the config as the user.
        monkeypatch.setenv("KRB5_CONFIG", str(realm.config))
        yield realm


@pytest.fixture
def sshd(realm):
    with Sshd(options=ONLY_KERBEROS) as sshd:
        sshd.ssh_config.write_text("IdentityAgent none\nGSSAPIAuthentication yes\nAddressFamily inet\n")
        realm.add_user(sshd.user)
        yield sshd


def site_at(sshd, **keys):
    return sshd.config(host="localhost", key=None, scheduler="direct", cpus=4, **QUICK, **keys)


def refusal(broker):
    return until(lambda: (site := broker.site("alpha")).state == "needs-login" and site.reason)


@pytest.mark.parametrize("kind", ["FILE", "DIR"])
def test_jobs_outlast_a_ticket_and_kinit_is_all_that_it_takes(realm, sshd, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("KRB5CCNAME", cache := f"{kind}:{tmp_path}/cache")
    with (
        Relay(sshd.port) as relay,
        running(tmp_path, {"alpha": site_at(sshd, transport="openssh", port=relay.port)}) as broker,
    ):
        assert f"you have no Kerberos ticket, so run `kinit -c {cache}`" in refusal(broker)
        realm.kinit(sshd.user, cache, lifetime="30s")
        job = broker.job(*gated(gate := sshd.home / "gate", after="echo through"))
        broker.reach(job, "running")

        until(lambda: not realm.is_valid(cache))
        assert broker.finish(broker.sh("true")).state == "done"  # The open connection lasts.

        relay.cut()
        assert "your Kerberos ticket has expired, so run `kinit" in refusal(broker)
        gate.touch()
        later = broker.sh("true")
        assert "kinit" in broker("why", later).stdout
        realm.kinit(sshd.user, cache)
        assert [broker.finish(each).state for each in (job, later)] == ["done", "done"]
        assert (len(broker.client.job(job).attempts), broker.read(f"broker-{job}.out")) == (1, "through\n")
        # The daemon has tried once without a ticket, once with the expired one, and once after each kinit.
        assert (sshd.count("Connection from"), sshd.count("Accepted gssapi-with-mic")) == (4, 2)


@pytest.mark.parametrize(
    ("transport", "setting", "principal", "advice"),
    [
        ("asyncssh", "yes", None, 'for Kerberos, give the site `transport = "openssh"`'),
        ("openssh", "no", None, "put `GSSAPIAuthentication yes` into your SSH config"),
        ("openssh", "yes", "stranger", "the site did not accept your Kerberos ticket"),
    ],
)
def test_a_refusal_says_what_kerberos_needs(
    realm, sshd, tmp_path, monkeypatch, transport, setting, principal, advice
):
    monkeypatch.setenv("KRB5CCNAME", cache := f"FILE:{tmp_path}/cache")
    sshd.ssh_config.write_text(f"GSSAPIAuthentication {setting}\n{sshd.ssh_config.read_text()}")
    if principal:
        realm.add_user(principal)
        realm.kinit(principal, cache)
    with running(tmp_path, {"alpha": site_at(sshd, transport=transport)}) as broker:
        assert advice in refusal(broker)
