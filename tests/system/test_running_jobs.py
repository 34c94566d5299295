"""`ls`, `cat`, `fetch`, `shell` and `forward` on a plain host, and the library's calls for them."""

import asyncio
import os
import random
import socket
import sys
from contextlib import aclosing, closing, suppress

import aiohttp
import pytest

from broker.client import AsyncClient
from broker.client.streams import Streams
from broker.client.wire import Request
from broker.model.errors import InvalidError, NotFoundError, WrongStateError
from broker.model.frames import WINDOW
from broker.model.spec import Input, Output, Workplace
from broker.model.views import CHUNK_BYTES
from broker.staging.upload.delta import WORTH_WAITING
from tests.cli.driver import gated, until
from tests.sshd.server import free_port
from tests.system.harness import Installation
from tests.system.running_jobs import Screen, forwarding

ODD_NAME = "it's a -$(name)\n*"
SERVER = """
import sys
from aiohttp import web

async def echo(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        await socket.send_bytes(message.data)
    return socket

async def endless(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(bytes(65536))

app = web.Application()
app.add_routes([web.get("/echo", echo), web.get("/endless", endless)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=lambda _: open("up", "w").close())
"""


def start(broker, before="", after="", **fields):
    """Return a job that has run `before`, and that goes on once `gate` exists."""
    job = broker.job(*gated(broker.directory / "gate", f"{before}\necho ready", after), **fields)
    until(lambda: b"".join(broker.client.logs(job)))
    return job


def finish(broker, job):
    (broker.directory / "gate").touch()
    return broker.finish(job)


def read(broker, job, path):
    return b"".join(broker.client.cat(job, path))


@pytest.fixture(scope="module")
def busy(local_daemon, tmp_path_factory):
    """A daemon, with one running job that tests only look into."""
    broker = Installation(local_daemon.home, tmp_path_factory.mktemp("busy"))
    before = 'mkdir d; printf 12345 >"d/$ODD"; ln -s d link; mkfifo pipe; seq 700000 >large'
    broker.id = start(broker, before, env={"ODD": ODD_NAME})
    yield broker
    finish(broker, broker.id)


def test_ls_and_cat_show_what_a_job_has_written(busy):
    kinds = {each.name: each.kind for each in busy.client.ls(busy.id)}
    assert kinds == {"d": "directory", "large": "file", "link": "link", "pipe": "other"}
    for path in ("d", "link/", f"./d/{ODD_NAME}"):
        assert [(each.name, each.size_bytes) for each in busy.client.ls(busy.id, path)] == [(ODD_NAME, 5)]
    assert read(busy, busy.id, f"link/{ODD_NAME}") == b"12345"
    large = read(busy, busy.id, "large")
    assert len(large) > CHUNK_BYTES and large.split() == [b"%d" % (n + 1) for n in range(700000)]
    assert busy("ls", busy.id, "d").stdout.splitlines()[1].endswith(r"it's a -$(name)\n*")


@pytest.mark.parametrize(
    ("path", "error", "words"),
    [
        ("../job.sh", InvalidError, "without `..`"),
        ("d/../../job.sh", InvalidError, "without `..`"),
        ("/", InvalidError, "relative path"),
        ("a\0b", InvalidError, "relative path"),
        ("d", InvalidError, "not a plain file"),
        ("pipe", InvalidError, "not a plain file"),
        ("-n", NotFoundError, "has no file -n"),
    ],
)
def test_cat_refuses_what_is_no_file_of_the_job(busy, path, error, words):
    with pytest.raises(error, match=words):
        read(busy, busy.id, path)


def test_a_command_gets_the_jobs_directory_and_variables_and_any_bytes(busy):
    data = random.Random(1).randbytes(3 * WINDOW)
    script = 'cat; printf %s "$ODD" "$1" >&2; [ "$PWD" = "$BROKER_WORKDIR" ] && [ -d d ] && exit 7'
    done = busy.client.shell(busy.id, "sh", "-c", script, "sh", "$HOME @", input=data)
    assert (done.returncode, done.stderr.decode()) == (7, f"{ODD_NAME}$HOME @")
    assert done.stdout == data


@pytest.mark.slow
def test_a_commands_odd_endings_have_a_shells_exit_codes(busy):
    assert "cannot run no-such" in busy("shell", busy.id, "--", "no-such", status=127).stderr
    assert b"put `sh -c` before" in busy.client.shell(busy.id, "ls | head").stderr
    assert busy.client.shell(busy.id, "sh", "-c", "kill -9 $$").returncode == 137
    assert busy.client.shell(busy.id, "true", input=bytes(3 * WINDOW)).returncode == 0
    assert busy.client.shell(busy.id, "sh", "-c", "sleep 999 & echo left").stdout == b"left\n"
    assert busy.client.shell(busy.id, input=b"echo $BROKER_JOB_ID").stdout.decode() == f"{busy.id}\n"
    assert busy("shell", busy.id, "--", "echo", "--", "-h").stdout == "-- -h\n"
    assert "put -- before" in busy.refusal("shell", busy.id, "ls")


@pytest.mark.slow
def test_a_shell_has_a_terminal(busy):
    with closing(Screen(busy, "shell", busy.id)) as screen:
        screen.check_terminal()


@pytest.mark.slow
def test_a_shell_that_is_terminated_restores_the_terminal_and_leaves_no_process(busy):
    with closing(Screen(busy, "shell", busy.id, "--", "sh", "-c", "echo pid $$.; exec sleep 999")) as screen:
        pid = screen.expect(r"pid (\d+)\.")[1]
        assert not screen.echoes()
        screen.process.terminate()
        assert screen.process.wait() == 143 and screen.echoes()
    until(lambda: not os.path.exists(f"/proc/{pid}"))


def test_following_outlasts_a_rewrite_and_the_jobs_end(here):
    job = start(here, "echo a long first line >log", "echo last >>log")
    pieces = here.client.cat(job, "log", follow=True)
    assert next(pieces) == b"a long first line\n"
    here.client.shell(job, "sh", "-c", "echo anew >log")
    assert next(pieces) == b"anew\n"
    finish(here, job)
    assert list(pieces) == [b"last\n"]
    with pytest.raises(WrongStateError, match=f"its results are in {here.directory}"):
        here.client.ls(job)
    (here.directory / "log").write_text("anew\nLAST\n")
    with pytest.raises(NotFoundError, match="no longer as the job left it"):
        read(here, job, "log")


@pytest.mark.slow
def test_following_waits_for_the_job_and_outlasts_the_daemon(here):
    job = here.submit("--hold", "--", *gated(here.directory / "gate", "echo 1 >log", "echo 2 >>log"))
    assert "is held" in here.refusal("cat", job, "log")
    assert "broker release" in here.refusal("shell", job)
    assert "is held" in here.refusal("fetch", job)
    with here.start("cat", "-f", job, "log") as following:
        assert "has no log yet" in following.stderr.readline()
        here("release", job)
        assert following.stdout.readline() == "1\n"
        here.kill()
        finish(here, job)
        assert (following.stdout.read(), following.wait()) == ("2\n", 0)


def test_a_failed_jobs_kept_directory_can_be_read(here):
    job = here.sh("echo why >core; exit 1", outputs=(Output("result"),))
    assert here.finish(job).state == "failed"
    assert [each.name for each in here.client.ls(job)] == ["core"]
    assert read(here, job, "core") == b"why\n"
    with pytest.raises(WrongStateError, match="has ended"):
        here.client.shell(job, "true")


def test_fetch_with_a_filter_copies_the_running_jobs_and_passes_over_the_others(here):
    running = start(here, "echo half >result", "true", name="mixed")
    ended = here.submit("--name", "mixed", "--", "true")
    here("wait", ended)
    assert here("fetch", "--name", "mixed").stdout == f"{here.directory}/broker-{running}.partial-1\n"
    assert "have come home by themselves" in here.refusal("fetch", ended, "--name", "mixed")


def test_a_partial_copy_has_what_was_written_and_changes_no_delivery(here):
    for name in ("changed", "result"):
        (here.directory / name).write_text("old\n")
    (here.directory / "same").write_bytes(bytes(WORTH_WAITING))  # Only large inputs are sure to be left out.
    before = "echo more >>changed; echo half >result; mkdir d; echo x >d/new; ln -s /etc out"
    job = start(here, before, "rm out; echo whole >result", inputs=(Input("same"), Input("changed")))
    said = here("fetch", job)
    first = here.directory / f"broker-{job}.partial-1"
    assert said.stdout == f"{first}\n" and "not its results" in said.stderr and "link out" in said.stderr
    copied = {str(each.relative_to(first)): each.read_text() for each in first.rglob("*") if each.is_file()}
    assert copied == {"changed": "old\nmore\n", "result": "half\n", "d/new": "x\n"}
    assert here.client.fetch_partial(job, to=str(here.directory)).endswith(".partial-2")
    assert here.read("result") == "old\n"
    with pytest.raises(InvalidError, match="give another --to"):
        here.client.fetch_partial(job, to=str(here.directory / "result"))

    assert finish(here, job).state == "done"
    assert (here.read("result"), here.read(f"result.before-{job}")) == ("whole\n", "old\n")
    assert (first / "result").read_text() == "half\n"
    later = here.sh("ls", inputs=(Input("."),))
    here.finish(later)
    listing = b"".join(here.client.logs(later))
    assert b"same" in listing and b"partial" not in listing


@pytest.mark.slow
def test_a_job_in_a_directory_of_the_site_gives_only_its_named_outputs(here, tmp_path_factory):
    (own := tmp_path_factory.mktemp("own")).joinpath("other").touch()
    fields = {"workplace": Workplace.SITE_DIR, "workdir": str(own), "outputs": (Output("r"),)}
    job = start(here, "echo 1 >r", **fields)
    assert os.listdir(here.client.fetch_partial(job, to=str(here.directory))) == ["r"]
    assert here.client.shell(job, "pwd").stdout.decode() == f"{own}\n"
    finish(here, job)
    assert [each.name for each in here.client.ls(job)] == ["other", "r"]


@pytest.mark.slow
async def test_a_port_carries_many_websockets_past_a_stalled_download(here):
    job = here.job(sys.executable, "-c", SERVER, port := free_port())
    async with AsyncClient(here.paths) as client, aiohttp.ClientSession() as session:
        await asyncio.to_thread(here.reach, job, "running")
        await asyncio.to_thread(until, lambda: b"up" in here.client.shell(job, "ls").stdout)

        async def echoes(number):
            data = random.Random(number).randbytes(2 * WINDOW if number < 3 else 1000)
            async with session.ws_connect(f"http://127.0.0.1:{local}/echo") as websocket:
                await websocket.send_bytes(data)
                return await websocket.receive_bytes() == data

        with pytest.raises(WrongStateError, match="no longer running"):
            async with client.forward(job, port) as local:
                assert local != port
                async with session.get(f"http://127.0.0.1:{local}/endless"):
                    assert await asyncio.gather(*map(echoes, range(80))) == [True] * 80
                await asyncio.to_thread(here, "cancel", job)
                await asyncio.Future()


def test_blocking_code_forwards_a_port_until_it_leaves_the_block(here):
    job = here.job(sys.executable, "-c", SERVER, port := free_port())
    here.reach(job, "running")
    until(lambda: b"up" in here.client.shell(job, "ls").stdout)
    with here.client.forward(job, port) as local, socket.create_connection(("127.0.0.1", local)) as link:
        link.sendall(b"GET /none HTTP/1.0\r\n\r\n")
        assert b" 404 " in link.makefile("rb").readline()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", local))
    here("cancel", job)
    here.finish(job)
    with pytest.raises(WrongStateError), here.client.forward(job, port):
        pass


@pytest.mark.slow
def test_a_command_does_not_outlive_the_daemon(here):
    job = start(here)
    with here.start("shell", job, "--", "sh", "-c", "echo $$; exec sleep 999") as shell:
        pid = shell.stdout.readline().strip()
        here.kill()
        assert "the daemon has gone" in shell.stderr.read() and shell.wait()
    until(lambda: not os.path.exists(f"/proc/{pid}"))
    assert finish(here, job).state == "done"


@pytest.mark.slow
def test_forward_says_what_is_wrong_and_ends_with_the_job(here):
    job = start(here)
    assert "like 8888" in here.refusal("forward", job, "node:80")
    assert "65535" in here.refusal("forward", job, "70000")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in here.refusal("forward", job, f"{taken.getsockname()[1]}:{free_port()}")
    with forwarding(here, job, free_port()) as (process, address):
        with socket.create_connection(address) as peer, suppress(ConnectionResetError):
            assert peer.recv(1) == b""
        assert "nothing answers" in process.stderr.readline()
        finish(here, job)
        assert "no longer running" in process.stderr.read() and process.wait() == 0


@pytest.mark.slow
async def test_the_asynchronous_client_follows_and_enters_a_job(here):
    job = here.job(*gated(here.directory / "gate", "echo 1 >log"))
    async with AsyncClient(here.paths) as client:
        pieces = client.cat(job, "log", follow=True)
        assert await anext(pieces) == b"1\n"
        assert (await client.shell(job, "tee", "-a", "log", input=b"2\n")).stdout == b"2\n"
        (here.directory / "gate").touch()
        assert [each async for each in pieces] == [b"2\n"]


async def test_a_web_page_cannot_open_a_relay(busy):
    async with aclosing(Streams(busy.client.connection)) as streams:
        streams._session = streams._open_session()
        with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
            await streams._session.ws_connect(f"http://broker/v1/jobs/{busy.id}/relay", origin="http://page")
    assert refusal.value.status == 403
    with pytest.raises(InvalidError, match="is a WebSocket"):
        busy.client.connection.fetch(Request("GET", "jobs", busy.id, "relay"))
