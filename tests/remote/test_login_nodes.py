"""Login nodes as they come, each a real sshd."""

import asyncio
import random
import shlex

import pytest

from broker.model.native import Reply
from broker.model.states import Health
from broker.model.units import MIB
from broker.remote.login import LoginError
from tests.remote.world import (
    ODD_TEXT,
    chunks_of,
    downloaded,
    is_running,
    on_both_transports,
    pid_in,
    until,
)
from tests.sshd.server import BASE

pytestmark = pytest.mark.lab
on_openssh_in_full_runs = pytest.mark.parametrize(
    "transport", ["asyncssh", pytest.param("openssh", marks=pytest.mark.slow)]
)

START_UP_FILES = {
    "bash": ".bashrc",
    "dash": ".profile",  # not read for a command: only the banner shows
    "zsh": ".zshenv",
    "tcsh": ".cshrc",
    "fish": ".config/fish/config.fish",
}
HANG = "sh -c 'echo $$ >pid; exec sleep 600'; true"


def put(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


async def assert_everything_works(login):
    script = f"greet you; printf %s {shlex.quote(ODD_TEXT)}; echo oops >&2; exit 3"
    for scheduler in (False, True):
        assert await login.run(script, scheduler=scheduler) == Reply(3, "hello you\n" + ODD_TEXT, "oops")
    for size in (5000, 2 * MIB):
        data = random.Random(size).randbytes(size)
        assert await login.upload(f"cat >file{size}", chunks_of(data)) == Reply(0)
        assert await downloaded(login, f"cat file{size}") == data
        assert await login.upload("echo full >&2; exit 2", chunks_of(data * 3)) == Reply(2, "", "full")


@pytest.mark.parametrize("shell", START_UP_FILES)
@on_openssh_in_full_runs
async def test_any_login_shell_with_banners_and_noisy_start_up_files(world, transport, shell):
    put(world.directory / "banner", "Authorised use only\n")
    sshd = world.sshd(shell, options={"Banner": world.directory / "banner"})
    put(
        sshd.home / START_UP_FILES[shell],
        r"""touch ~/started; printf 'Quota \377 97%%'; ls /none; cd /""" + "\n",
    )
    login = await world.connected(sshd.site(transport=transport))
    assert (login.facts.user, login.facts.home, login.host) == (sshd.user, str(sshd.home), "127.0.0.1")
    assert (sshd.home / "started").exists() == (shell != "dash")
    await assert_everything_works(login)
    assert sshd.count("Accepted publickey") == 1


@pytest.mark.parametrize("userland", ["busybox", "bash"])
@on_openssh_in_full_runs
async def test_other_kinds_of_sh(world, transport, userland):
    sshd = world.sshd(env={"PATH": BASE / "busybox" if userland == "busybox" else "bin:/usr/bin:/bin"})
    (sshd.home / "bin").mkdir()
    (sshd.home / "bin/sh").symlink_to("/bin/bash")
    sshd.authorized_keys.write_text(f'command="cd; exec sh" {sshd.authorized_keys.read_text()}')
    login = await world.connected(sshd.site(transport=transport, prelude="set -e; . ./missing"))
    assert userland in (await login.run("readlink /proc/$$/exe")).stdout
    assert await login.run("echo fine", scheduler=True) == Reply(0, "fine\n")
    assert "missing" in login.prelude_problem
    await assert_everything_works(await world.connected(sshd.site("beta", transport=transport)))


@on_openssh_in_full_runs
async def test_a_scheduler_that_is_on_the_path_only_after_module_load(world, transport):
    sshd = world.sshd("tcsh")
    put(sshd.home / "opt/our-qstat", "#!/bin/sh\necho no jobs\n", 0o755)
    put(sshd.home / "modules/batch", f"#%Module\nprepend-path PATH {sshd.home}/opt\n")
    login = await world.connected(
        sshd.site(transport=transport, prelude="module use ~/modules; module load batch")
    )
    assert await login.run("our-qstat", scheduler=True) == Reply(0, "no jobs\n")
    assert (await login.run("our-qstat")).status == 127


@on_openssh_in_full_runs
async def test_a_skewed_clock_is_measured(world, transport):
    sshd = world.sshd("bash")
    put(sshd.home / "bin/date", '#!/bin/sh\nexec /bin/date -d "-2 hours" "$@"\n', 0o755)
    put(sshd.home / ".bashrc", "PATH=~/bin:$PATH\n")
    login = await world.connected(sshd.site(transport=transport))
    assert login.facts.clock_offset_s == pytest.approx(-7200, abs=10)


@on_openssh_in_full_runs
async def test_a_closed_account_is_reported_in_the_sites_words(world, transport):
    sshd = world.sshd(options={"ForceCommand": "echo Your allocation has expired >&2"})
    with pytest.raises(LoginError, match=r"127.0.0.1: .*Your allocation has expired"):
        await world.connected(sshd.site(transport=transport))
    assert sshd.count("Accepted publickey") == 1


@on_both_transports
async def test_aliases_and_proxy_jump_come_from_ssh_config(world, transport):
    gate, inner = world.sshd("bash"), world.sshd()
    inner.known_hosts.write_text(f"the-cluster {inner.host_key.export_public_key().decode()}")
    inner.ssh_config.write_text(
        "".join(
            f"Host {alias}\n HostName 127.0.0.1\n Port {sshd.port}\n User {sshd.user}\n {more}\n"
            f" IdentityFile {sshd.key}.missing\n IdentityFile {sshd.key}\n"
            f" UserKnownHostsFile {sshd.known_hosts}\n"
            for alias, sshd, more in [
                ("gate", gate, ""),
                ("inner", inner, "ProxyJump gate\n HostKeyAlias the-cluster\n RequestTTY force"),
            ]
        )
    )
    unset = dict.fromkeys(["port", "user", "key", "known_hosts"])
    login = await world.connected(inner.site(transport=transport, host="inner", **unset))
    assert login.facts.user == inner.user
    assert gate.count("Accepted publickey") == 1
    await assert_everything_works(login)


@on_both_transports
async def test_fail_over_to_the_next_login_node(world, transport):
    first, second = world.sshd(), world.sshd()
    second.authorized_keys.write_text(first.authorized_keys.read_text())
    first.known_hosts.write_text(first.known_hosts.read_text() + second.known_hosts.read_text())
    first.ssh_config.write_text(
        f"Host one\n Port {first.port}\nHost two\n Port {second.port}\nHost *\n HostName 127.0.0.1\n"
    )
    login = await world.started(first.site(transport=transport, host=["one", "two"], port=None), Health.UP)
    assert login.host == "one"
    first.stop()
    await until(lambda: login.host == "two")
    assert (await login.run("pwd")).stdout == f"{second.home}\n"
    assert world.healths == [Health.UP, Health.DOWN, Health.UP]
    assert world.connects == [True, False, True]


@on_both_transports
async def test_max_sessions_1(world, transport):
    sshd = world.sshd(options={"MaxSessions": 1})
    login = await world.connected(sshd.site(transport=transport))
    replies = await asyncio.gather(*(login.run(f"sleep 0.05; echo {n}", scheduler=n % 2) for n in range(8)))
    assert [int(reply.stdout) for reply in replies] == list(range(8))
    await assert_everything_works(login)
    assert world.healths == [Health.UP]
    assert sshd.count("Connection from") == 1


@pytest.mark.parametrize("sessions", [1, pytest.param(10, marks=pytest.mark.slow)])
@on_both_transports
async def test_a_hung_scheduler_call_is_ended_and_the_login_stays_up(world, transport, sessions):
    sshd = world.sshd(options={"MaxSessions": sessions}, env={"PATH": BASE / "busybox"})
    login = await world.connected(sshd.site(transport=transport, timeout=2))
    with pytest.raises(LoginError, match="no answer within 2s"):
        await login.run(HANG, scheduler=True)
    hung = await pid_in(sshd.home / "pid")
    await until(lambda: not is_running(hung))
    assert await login.run("echo thawed", scheduler=True) == Reply(0, "thawed\n")
    assert world.healths == [Health.UP]


@on_both_transports
async def test_a_cut_fails_the_transfer_and_the_login_returns(world, transport):
    sshd = world.sshd()
    relay = world.relay(sshd)
    login = await world.started(sshd.site(transport=transport, port=relay.port), Health.UP)

    async def cut(_):
        if login.health is Health.UP and relay.connections == 1:
            relay.cut()

    async def endless():
        yield b"x" * 2 * MIB
        relay.cut()
        while True:
            yield b"x" * MIB

    with pytest.raises(LoginError):
        await login.download("cat /dev/zero", cut)
    await until(lambda: world.connects.count(True) == 2)
    with pytest.raises(LoginError):
        await login.upload("cat >/dev/null", endless())
    await until(lambda: world.connects.count(True) == 3)
    assert await login.run("true") == Reply(0)


@on_openssh_in_full_runs
async def test_a_silent_peer_is_noticed(world, transport):
    sshd = world.sshd()
    relay = world.relay(sshd)
    login = await world.started(sshd.site(transport=transport, port=relay.port, timeout=2), Health.UP)
    relay.go_silent()
    # The second call has to open a channel.
    outcomes = await asyncio.gather(login.run("true"), login.run("true"), return_exceptions=True)
    assert all(isinstance(outcome, LoginError) for outcome in outcomes)
    await until(lambda: login.health is Health.DOWN)
    with pytest.raises(LoginError, match="not connected: lost the connection"):
        await login.run("true")
    relay.resume()
    await until(lambda: login.health is Health.UP)
    assert await login.run("true") == Reply(0)


@pytest.mark.slow
@on_both_transports
async def test_a_host_that_never_answers_has_a_deadline(world, transport):
    sshd = world.sshd()
    relay = world.relay(sshd)
    relay.go_silent()
    with pytest.raises(LoginError, match=r"cannot reach 127.0.0.1: no login within 1s"):
        await world.connected(sshd.site(transport=transport, port=relay.port, timeout=0.6))


@on_openssh_in_full_runs
async def test_connects_keep_within_the_budget(world, transport):
    sshd = world.sshd()
    sshd.stop()
    login = world.login(sshd.site(transport=transport, max_connects_per_hour=4))
    login.start()
    await until(lambda: "max_connects_per_hour" in (login.reason or ""))
    assert (login.health, world.connects) == (Health.DOWN, [False] * 3)
    assert "Connection refused" in login.reason
    sshd.start()
    await asyncio.gather(login.connect(), login.connect())
    assert (login.health, sshd.count("Connection from")) == (Health.UP, 1)
