"""Credentials for jobs, through a real daemon."""

import socket

import pytest

from broker.client.stop import stop_daemon
from tests.cli.driver import gated, until
from tests.system.harness import local_site, running

SECRET = "s3cr3t-of-the-owner"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    directory = tmp_path_factory.mktemp("credentials")
    with running(directory, {"here": local_site(directory, cpus=2)}) as installation:
        yield installation


@pytest.fixture
def server_that_is_down():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/"


def copies(broker):
    return list(broker.home.parent.glob("spool/*/*/credentials/*"))


def await_content(broker, text):
    until(lambda: [each.read_text() for each in copies(broker) if not each.suffix] == [text])


def test_they_reach_the_job_privately_and_are_kept_nowhere(broker):
    (broker.directory / "token").write_text(SECRET)
    (broker.directory / "proxy").write_text("-----BEGIN CERTIFICATE-----\n")
    script = 'stat -c %a "$OWN" "${OWN%/*}"; wc -c <"$BEARER_TOKEN_FILE"; cat "$X509_USER_PROXY"; ls -A'
    options = ("--credential", "token", "--credential", "proxy", "--credential", "token:OWN")
    said = broker("run", *options, "--", "sh", "-c", script).stdout
    assert said.split("\n") == ["600", "700", str(len(SECRET)), "-----BEGIN CERTIFICATE-----", ""]
    until(lambda: not copies(broker))
    files = [each for top in (broker.home, broker.directory) for each in top.rglob("*") if each.is_file()]
    assert [each.name for each in files if SECRET.encode() in each.read_bytes()] == ["token"]


@pytest.mark.slow
def test_one_is_refreshed_across_a_restart_and_removed_though_results_are_stuck(
    broker, tmp_path, server_that_is_down
):
    token, gate = tmp_path / "token", tmp_path / "gate"
    token.write_text("first")
    command = gated(gate, after='cat "$BEARER_TOKEN_FILE"; echo >result')
    job = broker.submit("--credential", str(token), "--out", f"result={server_that_is_down}", "--", *command)
    broker.reach(job, "running")
    with copies(broker)[0].open() as opened:
        token.write_text("second")
        await_content(broker, "second")
        assert opened.read() == "first"
    token.unlink()
    until(lambda: "stays as it was" in broker.log)
    await_content(broker, "second")

    stop_daemon(broker.paths)
    token.write_text("third")
    broker.client.status()
    await_content(broker, "third")

    gate.touch()
    until(lambda: not copies(broker))
    assert broker.client.job(job).state == "staging-out"
    assert b"".join(broker.client.logs(job)) == b"third"
    broker("cancel", job)


def test_a_job_whose_credential_has_gone_by_its_turn_fails(broker):
    (broker.directory / "brief").write_text("1")
    job = broker.submit("--hold", "--credential", "brief", "--", "true")
    (broker.directory / "brief").unlink()
    broker("release", job)
    broker.reach(job, "failed", "the credential .*brief cannot be read")


def test_packed_jobs_get_theirs(broker):
    (broker.directory / "packed").write_text("x")
    command = ("sh", "-c", 'cat "$BEARER_TOKEN_FILE"')
    assert broker("run", "--pack", "--array", "1-3", "--credential", "packed", "--", *command).stdout == "xxx"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["absent"], "cannot be read (No such file"),
        (["/dev/zero"], "must be a file of 1 byte to 1 MiB"),
        (["one", "one"], "BEARER_TOKEN_FILE would be set twice"),
    ],
)
def test_a_bad_one_is_refused_at_the_submit(broker, options, message):
    (broker.directory / "one").write_text("1")
    assert message in broker.refusal("submit", *(f"--credential={each}" for each in options), "--", "true")
