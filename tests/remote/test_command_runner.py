"""Calls and transfers, through a local `sh`."""

import asyncio
import hashlib
import os
import random
import shlex
import shutil
import signal

import pytest

from broker.model.errors import InvalidError
from broker.model.native import Reply
from broker.model.sites import SiteSettings
from broker.model.units import MIB
from broker.remote.login import LoginError
from broker.remote.shell import Shell
from broker.remote.transports.local import LocalConnection
from tests.remote.world import ODD_TEXT, chunks_of, downloaded, is_running, pid_in, until

OTHER_SHELLS = ["bash", "busybox", "mksh"]  # `sh` on Red Hat and macOS, on Alpine, and like that of OpenBSD


@pytest.fixture(
    autouse=True,
    params=["sh", *(pytest.param(name, marks=[pytest.mark.lab, pytest.mark.slow]) for name in OTHER_SHELLS)],
)
def home(request, tmp_path, monkeypatch):
    (tmp_path / "sh").symlink_to(shutil.which(request.param))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def local(**settings):
    return SiteSettings(name="local", **settings)


@pytest.fixture
async def login(world):
    return await world.connected(local())


async def test_a_reply_has_status_output_and_errors(login):
    assert await login.run("greet you; printf end; echo oops >&2; exit 7") == Reply(
        7, "hello you\nend", "oops"
    )


async def test_facts_describe_the_host(login, home):
    system = os.uname()
    facts = login.facts
    assert (facts.home, facts.hostname, facts.arch) == (str(home), system.nodename, system.machine)
    assert (facts.os, facts.os_version, facts.clock_offset_s) == (system.sysname, system.release, 0)


async def test_any_text_arrives_unchanged(login):
    draw = random.Random(1)
    for text in [ODD_TEXT, *("".join(draw.choices(ODD_TEXT, k=30)) for _ in range(50))]:
        assert (await login.run(f"printf %s {shlex.quote(text)}")).stdout == text


async def test_bytes_that_are_not_utf8_spoil_only_themselves(login):
    assert (await login.run(r"printf 'a\377b\000c'")).stdout == "a\ufffdb\0c"


async def test_a_nul_is_refused(login):
    with pytest.raises(InvalidError, match="NUL"):
        await login.run("echo \0")


@pytest.mark.parametrize("script", ["cd /; x=1; set -e; false", "if 'unclosed", "exec cat", "exec >&-; exit"])
async def test_no_script_disturbs_the_long_lived_shell(login, home, script):
    before = await login.run('echo "$$ $PWD ${x:-} $#"')
    await login.run(script)
    assert await login.run('echo "$$ $PWD ${x:-} $#"') == before
    assert before.stdout.endswith(f" {home}  0\n")


async def test_the_shell_leads_a_session_of_its_own(login):
    pid = int((await login.run("echo $$")).stdout)
    assert os.getsid(pid) == pid


async def test_a_shell_that_died_while_idle_is_replaced(login):
    pid = int((await login.run("echo $$")).stdout)
    os.kill(pid, signal.SIGKILL)
    await until(lambda: not os.path.exists(f"/proc/{pid}"))
    for _ in range(10):  # turns of the loop, in which it reads the end of the pipe
        await asyncio.sleep(0)
    assert (await login.run("greet again")).stdout == "hello again\n"


async def test_a_cut_off_reply_is_an_error(login):
    with pytest.raises(LoginError, match="before the reply was whole"):
        await login.run("echo half; kill -9 $$")
    assert (await login.run("echo whole")).stdout == "whole\n"


async def test_markers_are_found_however_the_stream_is_split():
    channel = await LocalConnection().open()
    read, pending = channel.read, bytearray()

    async def one_byte():
        pending.extend(b"" if pending else await read())
        return bytes([pending.pop(0)])

    channel.read = one_byte
    shell = Shell(channel)
    await shell.greet("echo noise @")
    assert await shell.run("printf @@1@; printf @ >&2") == Reply(0, "@@1@", "@")
    await shell.close()


async def test_many_calls_share_five_shells(login):
    replies = await asyncio.gather(*(login.run(f"sleep 0.02; echo {n} $$") for n in range(40)))
    numbers, shells = zip(*(reply.stdout.split() for reply in replies), strict=True)
    assert list(map(int, numbers)) == list(range(40))
    assert len(set(shells)) <= 5


async def test_calls_are_refused_before_connect_and_after_close(world):
    login = world.login(local())
    with pytest.raises(LoginError, match="local is not connected"):
        await login.run("true")
    await login.connect()
    pid = (await login.run("echo $$")).stdout
    await login.close()
    assert not is_running(pid)
    with pytest.raises(LoginError, match="closed"):
        await login.run("true")


async def test_the_prelude_runs_once_and_only_for_the_scheduler(world, home):
    (home / "settings").write_text("CELL=north")
    prelude = (
        "echo chatter; echo more >&2; echo x >>count; source ./settings; ask() { echo $CELL; }; cd /; set -eu"
    )
    login = await world.connected(local(prelude=prelude))
    assert (await login.run("test -e count")).status == 1
    for _ in range(3):
        assert await login.run("false; ask; pwd", scheduler=True) == Reply(0, f"north\n{home}\n")
        assert (await login.run("echo ${CELL:-unset}")).stdout == "unset\n"
    assert (home / "count").read_text() == "x\n"


@pytest.mark.parametrize("prelude", [". ./settings", "if 'unclosed", "echo no such module; false"])
async def test_a_failed_prelude_is_named_when_the_call_fails(world, prelude):
    login = await world.connected(local(prelude=prelude))
    assert await login.run("echo fine", scheduler=True) == Reply(0, "fine\n")
    reply = await login.run("no-such-scheduler", scheduler=True)
    assert reply.status == 127
    assert "`prelude` failed" in login.prelude_problem
    assert reply.stderr.endswith(login.prelude_problem)


async def test_a_prelude_that_failed_gets_another_chance(world, home):
    login = await world.connected(local(prelude=". ./settings"))
    assert (await login.run("ask", scheduler=True)).status == 127
    (home / "settings").write_text("ask() { echo found; }")
    assert await login.run("ask", scheduler=True) == Reply(0, "found\n")
    assert login.prelude_problem is None


async def test_a_prelude_that_exits_is_named(world):
    login = await world.connected(local(prelude="echo not here; exit 1"))
    with pytest.raises(LoginError, match=r"`prelude`.*not here"):
        await login.run("true", scheduler=True)
    assert (await login.run("true")).status == 0


async def test_scheduler_calls_take_turns_and_hold_up_nothing_else(login, home):
    os.mkfifo(home / "gate")
    first = asyncio.create_task(login.run("echo $$ >pid; cat gate; touch first", scheduler=True))
    second = asyncio.create_task(login.run("ls first", scheduler=True))
    await pid_in(home / "pid")
    await login.run("echo open >gate")
    assert [(await first).stdout, (await second).stdout] == ["open\n", "first\n"]


@pytest.mark.parametrize("scheduler", [True, False])
async def test_a_timeout_ends_the_call_but_not_what_earlier_calls_started(world, home, scheduler):
    login = await world.connected(local(timeout=1.5))
    job = int((await login.run("sleep 600 >/dev/null 2>&1 & echo $!", scheduler=scheduler)).stdout)
    try:
        with pytest.raises(LoginError, match="no answer within"):
            await login.run("sh -c 'echo $$ >pid; exec sleep 600'; true", scheduler=scheduler)
        hung = await pid_in(home / "pid")
        await until(lambda: not is_running(hung))
        assert is_running(job)
        assert (await login.run("true", scheduler=scheduler)).status == 0
    finally:
        os.kill(job, signal.SIGKILL)


@pytest.mark.slow
async def test_hung_calls_are_ended_even_when_they_fill_every_shell(world, home):
    login = await world.connected(local(timeout=1.5))
    calls = [login.run(f"sh -c 'echo $$ >{n}; exec sleep 600'; true") for n in range(5)]
    assert all(isinstance(end, LoginError) for end in await asyncio.gather(*calls, return_exceptions=True))
    hung = [await pid_in(home / str(n)) for n in range(5)]
    await until(lambda: not any(map(is_running, hung)))


async def test_a_call_runs_on_when_its_caller_goes_away(login, home):
    os.mkfifo(home / "gate")
    call = asyncio.create_task(login.run("echo $$ >pid; cat gate >receipt", scheduler=True))
    await pid_in(home / "pid")
    call.cancel()
    await login.run("echo 42 >gate")
    assert await pid_in(home / "receipt") == 42


@pytest.mark.parametrize("size", [0, 1, 70_000, MIB, MIB + 1, 5 * MIB])
async def test_transfers_keep_every_byte(login, size):
    data = random.Random(size).randbytes(size)
    reply = await login.upload("tee file | sha256sum", chunks_of(data[:1000], b"", data[1000:]))
    assert reply.stdout.split()[0] == hashlib.sha256(data).hexdigest()
    assert await downloaded(login, "cat file") == data


async def test_small_transfers_use_the_long_lived_shell(login):
    shell = (await login.run("echo $$")).stdout
    assert (await login.upload("echo $$", chunks_of(b"x" * MIB))).stdout == shell
    assert await downloaded(login, "echo $$") == shell.encode()


@pytest.mark.parametrize("lines", [1, 50_000, 500_000])
async def test_unread_input_is_never_run(login, home, lines):
    reply = await login.upload("echo disk full >&2; exit 2", chunks_of(b"\ntouch ran\n" * lines))
    assert reply == Reply(2, "", "disk full")
    assert (await login.run("test -e ran")).status == 1


async def test_a_script_may_print_while_it_reads(login):
    assert len((await login.upload("cat", chunks_of(b"x" * 8 * MIB))).stdout) == 8 * MIB


async def test_uploads_work_where_head_cannot_count_bytes(world, home):
    (home / "head").write_text("#!/bin/sh\nexit 1\n")
    (home / "head").chmod(0o755)
    login = await world.connected(local())
    assert await login.upload("cat", chunks_of(b"data")) == Reply(0, "data")


@pytest.mark.parametrize("size", [10, 2 * MIB])
@pytest.mark.parametrize("error", [OSError("disk full"), TimeoutError("of the caller")])
async def test_errors_of_chunks_and_sinks_pass_through(login, size, error):
    async def chunks():
        yield b"x" * size
        raise error

    async def sink(_):
        raise error

    for transfer in (
        login.upload("cat >/dev/null", chunks()),
        login.download(f"head -c {size} /dev/zero", sink),
    ):
        with pytest.raises(type(error)) as raised:
            await transfer
        assert raised.value is error
        assert (await login.run("echo usable")).stdout == "usable\n"


async def test_transfers_time_out_on_silence_alone(world, home):
    login = await world.connected(local(timeout=1.5))

    async def slow_sink(_):
        await asyncio.sleep(1.6)

    outcomes = await asyncio.gather(
        login.download(
            "for n in 1 2 3 4 5 6 7 8 9; do sleep 0.2; printf $n; done", lambda _: asyncio.sleep(0)
        ),
        login.download("printf x", slow_sink),
        login.upload("sh -c 'echo $$ >up; exec sleep 600'", chunks_of(b"x" * 4 * MIB)),
        login.download("sh -c 'echo $$ >down; exec sleep 600'", slow_sink),
        return_exceptions=True,
    )
    assert outcomes[:2] == [Reply(0), Reply(0)]
    assert all("no answer within" in str(outcome) for outcome in outcomes[2:])
    hung = [await pid_in(home / name) for name in ("up", "down")]
    await until(lambda: not any(map(is_running, hung)))


async def test_big_transfers_wait_for_their_sinks_and_hold_up_nothing_small(login, home):
    gate, received = asyncio.Event(), {}

    async def fetch(number):
        async def sink(data):
            received[number] = received.get(number, 0) + len(data)
            await gate.wait()

        await login.download(f"head -c {20 * MIB} /dev/zero && touch sent", sink)

    downloads = asyncio.gather(*map(fetch, range(5)))
    await until(lambda: len(received) == 3)
    assert (await login.run("echo scheduler", scheduler=True)).stdout == "scheduler\n"
    assert (await login.upload("cat", chunks_of(b"up"))).stdout == "up"
    assert await downloaded(login, "printf down") == b"down"
    assert (await login.run("test -e sent")).status == 1
    assert len(received) == 3
    gate.set()
    await downloads
    assert received == dict.fromkeys(range(5), 20 * MIB)
