"""The command and the library on a laptop, with BROKER_URL=ssh://gate."""

import json
import os
import pwd
import re
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cli.driver import gated, until
from tests.client.laptop import laptop_of, ssh_gateway, sshd_for
from tests.daemon.api.tls.authority import Identity
from tests.daemon.api.tls.gateway import serving
from tests.sshd.pam import Secrets
from tests.system.running_jobs import WEB_SERVER, forwarding, page_at

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def gateway():
    with ssh_gateway() as served:
        yield served


@pytest.fixture
def laptop(gateway):
    with laptop_of(gateway.user, gateway.sshd) as client:
        yield client


def sh(script):
    return "--", "sh", "-c", script


def test_a_chain_goes_on_while_the_laptop_is_cut_off(gateway, laptop):
    (gateway.home / ".bashrc").write_text("echo Welcome; printf 'no end of line'; echo Maintenance >&2\n")
    laptop.write("raw", "raw")
    laptop.write("one", "left from last week")
    gate, logins = gateway.home / "gate", gateway.logins
    first = laptop.submit("--in", "raw", "--", *gated(gate, after='echo "$(cat raw) 1" >one'))
    second = laptop.submit("--after", first, "--in", "one", *sh('echo "$(cat one) 2" >two'))
    third = laptop.submit("--after", second, "--in", "one", "--in", "two", *sh("cat one two >three"))
    assert gateway.logins == logins + 1
    gateway.sshd.stop()
    assert "cannot reach ssh://gate" in laptop.refusal("ps")
    gate.touch()
    gateway("wait", third)
    gateway("stop")
    gateway.sshd.start()
    laptop("wait", third)
    assert laptop.read("three") == "raw 1\nraw 1 2\n"
    assert (laptop.read("two"), laptop.read(f"one.{first}")) == ("raw 1 2\n", "raw 1\n")
    assert laptop.read("one") == "left from last week"
    laptop("fetch", first)


def is_connected(process):
    sockets = map(str.split, Path("/proc/net/unix").read_text().splitlines())
    connected = {f"socket:[{fields[6]}]" for fields in sockets if fields[5] == "03"}
    with suppress(FileNotFoundError):
        return any(os.readlink(each) in connected for each in Path(f"/proc/{process.pid}/fd").iterdir())


@pytest.mark.slow
def test_a_wait_outlasts_the_link_and_the_daemon(gateway, laptop):
    job = laptop.submit("--", *gated(gate := gateway.home / "later", "echo begun", "echo made >result"))
    with laptop.start("wait", job) as waiting, laptop.start("logs", "-f", job) as following:
        assert following.stdout.readline() == "begun\n"
        until(lambda: is_connected(waiting))  # A first login that fails is reported at once.
        gateway.sshd.stop()
        gateway("stop")
        gateway.sshd.start()
        gate.touch()
        assert (waiting.wait(), following.wait(), following.stdout.read()) == (0, 0, "")
    assert laptop.read("result") == "made\n"


@pytest.mark.slow
def test_a_job_gets_the_results_of_several_submits_unless_the_user_has_edited_them(laptop):
    laptop.write("stale", "old\n")
    left = laptop.submit(*sh("echo left >left; echo job >edited; echo job >removed; echo new >stale"))
    right = laptop.submit(*sh("mkdir deep; echo right >deep/right"))
    laptop("wait", left)
    laptop.write("edited", "user\n")
    (laptop.directory / "removed").unlink()
    options = ("--after", left, "--after", right, "--in", ".")
    said = laptop("run", *options, *sh("cat left deep/right edited stale; test ! -e removed")).stdout
    assert said.split() == ["left", "right", "user", "new"]
    assert laptop.read("deep/right") == "right\n"


@pytest.mark.slow
def test_the_client_needs_nothing_that_only_linux_has(laptop):
    probe = "import os, select; print(os.listdir('/proc'), hasattr(select, 'epoll'))"
    assert laptop.python(probe) == "[] False\n"
    laptop.write("text", "redirected")
    for command in ("run", "submit"):
        with (laptop.directory / "text").open() as text:
            laptop(command, *sh(f"cat >{command}"), stdin=text)
        laptop("wait", "last")
        assert laptop.read(command) == "redirected"
    for words in ("ps --all", "show last", "logs last", "why last", "sites", "events", "usage", "doctor"):
        laptop(*words.split())


SENT_BYTES = """
from broker.client import Client
from broker.model.spec import Input, JobSpec
client, sizes = Client(), []
fetch = client.connection.fetch
client.connection.fetch = lambda request: sizes.append(len(request.body)) or fetch(request)
job = client.submit(JobSpec(("cmp", "data/a", "data/b"), ".", inputs=(Input("data"),)))
print(sum(sizes) // 10**6, client.wait(job)[0].exit_code)
client.fetch(job)
"""


@pytest.mark.slow
def test_only_contents_that_the_gateway_lacks_are_sent(laptop):
    (data := laptop.directory / "data").mkdir()
    (data / "a").write_bytes(contents := os.urandom(5 * 10**6))
    (data / "b").write_bytes(contents)
    assert laptop.python(SENT_BYTES) == "5 0\n"
    assert laptop.python(SENT_BYTES) == "0 0\n"
    (data / "b").write_bytes(contents[::-1])
    assert laptop.python(SENT_BYTES) == "5 1\n"


@pytest.mark.slow
def test_a_retry_after_the_fetch_brings_only_its_own_results(gateway, laptop):
    script = f"test -e {gateway.home}/mended || {{ echo half >partial; exit 3; }}; echo whole >result"
    laptop("run", *sh(script), status=3)
    (laptop.directory / "partial").unlink()
    (gateway.home / "mended").touch()
    laptop("retry", "last")
    laptop("wait", "last")
    assert laptop.read("result") == "whole\n"
    assert not (laptop.directory / "partial").exists()


@pytest.mark.slow
def test_too_many_unfetched_results_stop_submits_and_are_never_removed(gateway, laptop):
    job = laptop.submit(*sh("head -c 3000000 /dev/zero >large"))
    gateway("wait", job)
    gateway.configure(files={"unfetched": "2M", "keep_failed": "1s"})
    gateway("stop")
    try:
        assert re.search(rf"`broker fetch {job}\b", laptop.refusal("submit", "--", "true"))
        assert "wait for a remote client" in laptop("clean").stdout
        laptop("fetch", job)
        assert (laptop.directory / "large").stat().st_size == 3_000_000
        laptop("run", "--", "true")
    finally:
        gateway.configure()
        gateway("reload")


@pytest.mark.slow
def test_the_laptop_looks_into_a_running_job(laptop):
    job = laptop.submit("--", "perl", "-e", WEB_SERVER)
    with laptop.start("cat", "-f", job, "port") as following:
        port = following.stdout.readline()
        following.terminate()
    assert "port" in laptop("ls", job).stdout
    assert laptop("shell", job, "--", "cat", "port").stdout == port
    with forwarding(laptop, job, port.strip()) as (_, address):
        assert page_at(address) == f"job {job}"
    with laptop.start("web") as web:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{web.stdout.readline().strip()}overview") as page:
            overview = json.load(page)
        web.terminate()
    assert [site["name"] for site in overview["sites"]] == ["here"]
    laptop("cancel", job)


LIBRARY = """
import asyncio, pathlib
from broker.client import AsyncClient
from broker.futures import Executor
from broker.model.spec import JobSpec

async def main():
    async with AsyncClient() as client:
        job = await client.submit(JobSpec(("sh", "-c", "echo said; echo made >result"), "."))
        waits = await asyncio.gather(*(client.wait(job) for _ in range(30)))
        print(len(waits), b"".join([each async for each in client.logs(job)]))
        await client.fetch(job)

def square(number):
    pathlib.Path(f"square-{number}").touch()
    return number * number

asyncio.run(main())
with Executor(software="plain") as executor:
    print(list(executor.map(square, range(3))), repr(executor.submit(int, "x").exception())[:10])
"""


@pytest.mark.slow
def test_the_async_client_and_futures_work(gateway, laptop):
    gateway.config.write_text(gateway.config.read_text() + '[sites.here.software]\nplain = "true"\n')
    gateway("reload")
    assert laptop.python(LIBRARY) == "30 b'said\\n'\n[0, 1, 4] ValueError\n"
    assert {"result", "square-0", "square-2"} <= {each.name for each in laptop.directory.iterdir()}
    assert not list(laptop.directory.parent.glob("home/futures/run-*"))


@pytest.mark.slow
def test_what_goes_wrong_with_a_login_is_explained(gateway, laptop):
    gateway.program.rename(elsewhere := gateway.home / "elsewhere")
    try:
        assert "does not find `broker`" in laptop.refusal("ps")
        laptop("ps", env=laptop.env | {"BROKER_URL": "ssh://gate/~/elsewhere"})
    finally:
        elsewhere.rename(gateway.program)
    laptop("logout")
    (profile := gateway.home / ".bashrc").write_text("echo Your account has expired; exit 1\n")
    said = laptop.refusal("ps")
    profile.unlink()
    assert "Your account has expired" in said
    said = laptop.refusal("ps", env=laptop.env | {"BROKER_URL": "ssh://nobody@gate"})
    assert "cannot log in to ssh://nobody@gate" in said


@pytest.mark.slow
def test_logout_ends_the_login_and_completion_makes_none(gateway, laptop):
    laptop("ps")
    logins, ended = gateway.logins, gateway.sshd.count("Disconnected from user")
    laptop("logout")
    until(lambda: gateway.sshd.count("Disconnected from user") > ended)
    assert "not logged in" in laptop("doctor").stdout
    assert gateway.logins == logins


@pytest.mark.slow
def test_one_code_serves_many_commands(gateway):
    user = gateway.user
    options = {
        "KbdInteractiveAuthentication": "yes",
        "AuthenticationMethods": "publickey,keyboard-interactive",
    }
    with (
        sshd_for(user, pam="code", **options) as sshd,
        Secrets(user.pw_name) as secrets,
        laptop_of(user, sshd) as laptop,
    ):
        answers = {"Password": secrets.password, "One-time password": secrets.code()}

        def type_answer(screen):
            return next((answers.pop(prompt) + "\n" for prompt in list(answers) if prompt in screen), None)

        assert "here" in laptop.on_terminal("sites", on_output=type_answer)
        assert laptop("run", "--", "echo", "again").stdout == "again\n"  # The terminal has gone by now.
        assert secrets.tries == 1


@pytest.mark.slow
def test_a_shared_service_knows_the_user_by_the_login():
    authority = Identity("CN=Authority,O=Example")
    with serving(authority, authority.revocations()) as service:
        user = pwd.getpwuid(service.uid)
        (program := service.etc.parent / "broker").write_text(
            f'#!/bin/sh\nexec {service.etc.parent}/python/bin/python -m broker "$@"\n'
        )
        program.chmod(0o755)
        env = {"BROKER_HOME": service.etc, "PATH": f"{program.parent}:{os.defpath}"}
        with sshd_for(user, env) as sshd, laptop_of(user, sshd) as laptop:
            laptop.write("given", "to ")
            first = laptop.submit("--in", "given", *sh("{ cat given; id -un; } >one"))
            laptop("run", "--after", first, "--in", "one", "--", "cp", "one", "two")
            assert laptop.read("one") == laptop.read("two") == f"to {user.pw_name}\n"


@pytest.mark.slow
def test_results_follow_the_laptops_umask(gateway, laptop):
    job = laptop("submit", "--", "sh", "-c", ": >result; chmod 666 result", umask=0o027).stdout.strip()
    laptop("wait", job)
    assert (laptop.directory / "result").stat().st_mode & 0o777 == 0o640
