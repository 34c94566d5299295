"""A host that `ssh` reaches by its ssh_config is reached in the same way."""

import shutil
import subprocess

import pytest

from broker.remote.login import LoginError
from broker.remote.transports.ssh_config import Jump, resolve
from tests.remote.world import on_both_transports, until

pytestmark = pytest.mark.lab

UNSET = dict.fromkeys(["port", "user", "key", "known_hosts"])


def entry(sshd):
    return (
        f" HostName 127.0.0.1\n Port {sshd.port}\n User {sshd.user}\n"
        f" IdentityFile {sshd.key}\n UserKnownHostsFile {sshd.known_hosts}\n"
    )


@on_both_transports
async def test_match_exec_match_final_and_tokens(world, transport):
    gate, inner = world.sshd("bash"), world.sshd()
    shutil.copy(inner.key, inner.directory / "key of cluster")
    shutil.copy(inner.known_hosts, inner.directory / f"hosts of {inner.user}")
    inner.ssh_config.write_text(
        f"Host gate-of-inner\n{entry(gate)}"
        f'Match exec "test %h:%p = inner:22"\n'
        f" HostName 127.0.0.1\n Port {inner.port}\n HostKeyAlias cluster\n"
        f"Match final originalhost inner\n User {inner.user}\n ProxyJump gate-of-%n\n"
        f' IdentityFile "{inner.directory}/key of %k"\n UserKnownHostsFile "{inner.directory}/hosts of %r"\n'
    )
    login = await world.connected(inner.site(transport=transport, host="inner", **UNSET))
    assert (login.facts.user, gate.count("Accepted publickey")) == (inner.user, 1)


async def test_an_agent_that_a_variable_names(world, monkeypatch):
    sshd, socket = world.sshd(), world.directory / "agent"
    sshd.ssh_config.write_text("IdentityAgent $OTHER_AGENT\nIdentityFile none\n")
    monkeypatch.setenv("OTHER_AGENT", str(socket))
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            await until(socket.exists)
            subprocess.run(["ssh-add", "-q", sshd.key], env={"SSH_AUTH_SOCK": socket}, check=True)
            assert (await world.connected(sshd.site(key=None))).facts.user == sshd.user
        finally:
            agent.terminate()


async def test_other_settings_reach_the_connection_but_the_locale_does_not(world, monkeypatch):
    sshd = world.sshd(options={"AcceptEnv": "*"})
    monkeypatch.setenv("LC_TIME", "de_DE")
    monkeypatch.setenv("SENT", "too")
    relay = f"bash -c 'exec 3<>/dev/tcp/%h/{sshd.port}; cat <&0 >&3 & exec cat <&3'"
    sshd.ssh_config.write_text(
        f'ProxyCommand {relay}\nSetEnv A="b c" D=e\nSendEnv LC_* SENT\nHostKeyAlgorithms +ssh-rsa\n'
        "Ciphers chacha20-poly1305@openssh.com\nRekeyLimit 1G\n"
    )
    login = await world.connected(sshd.site(port=1))
    assert (await login.run('echo "$A/$D/$SENT/$LC_TIME"')).stdout == "b c/e/too/\n"


async def test_without_ssh_the_file_is_still_read(world, monkeypatch):
    sshd = world.sshd()
    sshd.ssh_config.write_text(f"Host inner\n{entry(sshd)}")
    monkeypatch.setenv("PATH", "/nonexistent")
    assert (await world.connected(sshd.site(host="inner", **UNSET))).facts.user == sshd.user


async def test_the_files_are_those_under_home(tmp_path, monkeypatch):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text("ProxyJump Gate,me@[::1]:23,you@127.0.0.1:24\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    target = await resolve("inner", None, None, None)
    assert target.jumps == [Jump("Gate", None, None), Jump("::1", 23, "me"), Jump("127.0.0.1", 24, "you")]
    assert (target.known_hosts[0], target.keys[0]) == (
        f"{tmp_path}/.ssh/known_hosts",
        f"{tmp_path}/.ssh/id_ed25519",
    )


async def test_a_fault_in_the_file_is_named(tmp_path):
    (file := tmp_path / "config").write_text("Prot 22\n")
    with pytest.raises(LoginError, match=r"cannot use ssh_config.*line 1.*prot"):
        await resolve("inner", None, None, str(file))
