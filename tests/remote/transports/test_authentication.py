"""Host keys, user keys and second factors, against a real sshd and real PAM."""

import asyncio
import contextlib
import logging
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from broker.model.states import Health
from broker.remote.login import LoginError
from tests.remote.world import Person, on_both_transports, until
from tests.sshd.pam import Secrets
from tests.sshd.server import write_key

pytestmark = pytest.mark.lab

WITH_CODE = {
    "KbdInteractiveAuthentication": "yes",
    "AuthenticationMethods": "publickey,keyboard-interactive",
}


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


async def assert_no_further_tries(world):
    """An absence has no condition to wait on. This is longer than the first two back-offs."""
    tries = len(world.connects)
    await asyncio.sleep(0.8)
    assert len(world.connects) == tries


@on_both_transports
@pytest.mark.parametrize(
    ("changed", "words"), [(False, "is not in .*run `ssh "), (True, "has changed.*ssh-keygen")]
)
async def test_a_host_key_problem_waits_for_known_hosts_to_change(world, transport, changed, words):
    sshd = world.sshd()
    sshd.ssh_config.write_text("StrictHostKeyChecking no\n")  # and yet it is checked
    sshd.known_hosts.unlink()
    if changed:
        sshd.trust(write_key(world.directory / "old"))
    login = await world.started(sshd.site(transport=transport), Health.NEEDS_LOGIN)
    with pytest.raises(LoginError, match=words):
        await login.run("true")
    assert str(sshd.known_hosts) in login.reason
    assert sshd.count("publickey") == 0
    sshd.trust(sshd.host_key)
    sshd.known_hosts.write_text(f"damaged\n{sshd.known_hosts.read_text()}")
    await until(lambda: login.health is Health.UP)


@on_both_transports
async def test_a_refused_key_is_tried_on_one_node_once_until_it_changes(world, transport):
    sshd = world.sshd()
    key = world.directory / "my key"
    write_key(key)
    site = sshd.site(transport=transport, key=str(key), host=["127.0.0.1", "127.0.0.1"])
    login = await world.started(site, Health.NEEDS_LOGIN)
    assert "broker site login alpha" in login.reason
    sshd.trust(sshd.host_key)  # no remedy for this
    await assert_no_further_tries(world)
    assert sshd.count("Connection from") == 1
    Path(f"{key}.pub").write_bytes(Path(f"{sshd.key}.pub").read_bytes())
    key.write_bytes(sshd.key.read_bytes())
    await until(lambda: login.health is Health.UP)


@on_both_transports
async def test_a_missing_key_is_named(world, transport):
    sshd = world.sshd()
    login = await world.started(sshd.site(transport=transport, key="lost"), Health.NEEDS_LOGIN)
    assert f"{sshd.directory}/lost" in login.reason


@on_both_transports
@pytest.mark.parametrize("named", [True, False])
async def test_a_key_in_the_agent(world, transport, monkeypatch, named):
    sshd = world.sshd()
    sshd.ssh_config.write_text(f"IdentityFile {world.directory}/none\n")
    address = Path(world.enter(tempfile.TemporaryDirectory()), "agent")
    world.enter(running("ssh-agent", "-D", "-a", address))
    monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
    await until(lambda: subprocess.run(["ssh-add", "-q", sshd.key], capture_output=True).returncode == 0)
    locked = world.directory / "locked"
    write_key(locked, "never typed")
    os.replace(locked, sshd.key)  # only the agent can sign now
    await world.started(sshd.site(transport=transport, key=str(sshd.key) if named else None), Health.UP)


@on_both_transports
async def test_a_passphrase_is_asked_for_and_not_kept(world, transport):
    sshd = world.sshd()
    sshd.authorize(write_key(sshd.key, "open sesame"))
    relay = world.relay(sshd)
    login = await world.started(sshd.site(transport=transport, port=relay.port), Health.NEEDS_LOGIN)
    person = Person("open sesame")
    await login.connect(person)
    assert "passphrase" in person.prompts[0].lower()
    assert (await login.run("greet you")).stdout == "hello you\n"
    relay.cut()
    await until(lambda: login.health is Health.NEEDS_LOGIN)


@on_both_transports
async def test_a_certificate_expires_and_is_renewed(world, transport, caplog):
    sshd = world.sshd()
    authority, key = write_key(world.directory / "authority"), write_key(sshd.key)
    sshd.authorize(authority, "cert-authority")

    def certify(until_time):
        certificate = authority.generate_user_certificate(
            key, "me", principals=[sshd.user], valid_before=until_time
        )
        certificate.write_certificate(f"{sshd.key}-cert.pub")

    now = int(time.time())
    certify(now - 60)
    login = await world.started(sshd.site(transport=transport), Health.NEEDS_LOGIN)
    assert "the certificate expired" in login.reason
    assert login.credentials_expire_at == now - 60
    certify(now + 600)
    await until(lambda: login.health is Health.UP)
    assert login.credentials_expire_at == now + 600
    assert caplog.text.count("the SSH certificate expires at") == 1


@on_both_transports
async def test_a_password_is_sent_only_when_a_person_types_it(world, transport):
    sshd = world.sshd(pam="password", options={"PasswordAuthentication": "yes", "PubkeyAuthentication": "no"})
    secrets = world.enter(Secrets(sshd.user))
    login = await world.started(sshd.site(transport=transport), Health.NEEDS_LOGIN)
    assert secrets.tries == 0
    with pytest.raises(LoginError, match="refused the login"):
        await login.connect(Person("wrong"))
    await assert_no_further_tries(world)
    assert (login.health, secrets.tries) == (Health.NEEDS_LOGIN, 1)
    await login.connect(Person(secrets.password))
    assert (login.health, secrets.tries) == (Health.UP, 2)


@on_both_transports
async def test_a_one_time_code(world, transport, caplog):
    caplog.set_level(logging.DEBUG)
    sshd = world.sshd(pam="code", options=WITH_CODE)
    secrets, relay = world.enter(Secrets(sshd.user)), world.relay(sshd)
    login = await world.started(sshd.site(transport=transport, port=relay.port), Health.NEEDS_LOGIN)
    person = Person(secrets.password, secrets.code(0))
    await login.connect(person)
    assert "One-time password" in person.prompts[1]
    assert (await login.run("greet you")).stdout == "hello you\n"

    relay.cut()
    await until(lambda: login.health is Health.NEEDS_LOGIN)
    await assert_no_further_tries(world)
    assert secrets.tries == 1
    with pytest.raises(LoginError, match="refused the login"):
        await login.connect(Person(secrets.password, secrets.code(0)))  # used already
    await login.connect(Person(secrets.password, secrets.code(1)))
    assert (login.health, secrets.tries) == (Health.UP, 3)
    stored = "".join(path.read_text() for path in world.directory.rglob("*") if path.is_file())
    assert secrets.password not in caplog.text + stored


@on_both_transports
async def test_an_unanswered_prompt_sends_no_password(world, transport):
    sshd = world.sshd(pam="password", options={"PasswordAuthentication": "yes", "PubkeyAuthentication": "no"})
    secrets = world.enter(Secrets(sshd.user))
    login = await world.started(sshd.site(transport=transport), Health.NEEDS_LOGIN)
    asked = asyncio.Event()

    async def silent(prompt, echo):
        asked.set()
        await asyncio.Future()

    async def gone(prompt, echo):
        raise ConnectionResetError("the terminal has closed")

    attempt = asyncio.create_task(login.connect(silent))
    await asked.wait()
    attempt.cancel()
    with pytest.raises(LoginError, match="the terminal has closed"):
        await login.connect(gone)
    assert (login.health, secrets.tries) == (Health.NEEDS_LOGIN, 0)
    await login.connect(Person(secrets.password))
    assert secrets.tries == 1


@on_both_transports
async def test_a_jump_host_that_wants_a_password(world, transport):
    gate, inner = world.sshd(pam="password", options={"PasswordAuthentication": "yes"}), world.sshd()
    secrets = world.enter(Secrets(gate.user))
    inner.ssh_config.write_text(
        f"Host gate\n HostName 127.0.0.1\n UserKnownHostsFile {gate.known_hosts}\n PubkeyAuthentication no\n"
        f"Host 127.0.0.1\n ProxyJump {gate.user}@gate:{gate.port}\n"
    )
    login = await world.started(inner.site(transport=transport), Health.NEEDS_LOGIN)
    await login.connect(Person(secrets.password))
    assert (login.health, secrets.tries) == (Health.UP, 1)


async def test_openssh_adopts_the_master_that_a_person_opens_and_leaves_it_open(world):
    sshd = world.sshd()
    control = Path(world.enter(tempfile.TemporaryDirectory()), "master")
    sshd.ssh_config.write_text(f"ControlPath {control}\nUserKnownHostsFile {sshd.known_hosts}\n")
    write_key(world.directory / "refused")
    site = sshd.site(transport="openssh", key=str(world.directory / "refused"))
    login = await world.started(site, Health.NEEDS_LOGIN)
    ssh = ["ssh", "-F", sshd.ssh_config, "-p", str(sshd.port), "-i", sshd.key, f"{sshd.user}@127.0.0.1"]
    world.enter(running(*ssh, "-M", "-N"))
    await until(lambda: login.health is Health.UP)
    assert (await login.run("greet you")).stdout == "hello you\n"
    await login.close()
    assert subprocess.run([*ssh, "-O", "check"], capture_output=True).returncode == 0
    assert sshd.count("Accepted publickey") == 1


async def test_openssh_finds_the_master_of_a_killed_daemon_and_ends_it_on_close(world):
    sshd = world.sshd()
    await world.connected(sshd.site(transport="openssh"))
    successor = await world.connected(sshd.site(transport="openssh"))
    assert sshd.count("Accepted publickey") == 1
    await successor.close()
    await until(lambda: Health.DOWN in world.healths)
