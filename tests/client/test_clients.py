"""Both clients, on the real daemon."""

import asyncio
import inspect
import re
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from broker.client import AsyncClient, Client, connection
from broker.config.paths import Paths, SocketAddress
from broker.model.errors import FitsNowhereError, InvalidError, NotFoundError, UnavailableError
from broker.model.indices import Indices
from broker.model.resources import Resources
from broker.model.spec import Array, Input, JobSpec
from broker.model.states import Control, State
from tests.cli.driver import gated

MANUAL = Path(__file__).parents[2] / "docs" / "api.md"


class InThreads:
    """`Client` in the manner of `AsyncClient`, so that one test serves both."""

    def __init__(self, *args, **settings):
        self.client = Client(*args, **settings)

    def __getattr__(self, name):
        call = getattr(self.client, name)

        async def iterate(*args, **settings):
            items = call(*args, **settings)
            while (item := await asyncio.to_thread(next, items, None)) is not None:
                yield item

        if inspect.isasyncgenfunction(getattr(AsyncClient, name)):
            return iterate
        return lambda *args, **settings: asyncio.to_thread(call, *args, **settings)

    async def close(self):
        pass


@pytest.fixture(params=[InThreads, AsyncClient], ids=["blocking", "async"])
async def client(request, installed):
    client = request.param(installed.paths)
    yield client
    await client.close()


def test_both_clients_have_the_same_methods():
    def calls(kind):
        public = (name for name in vars(kind) if not name.startswith("_") and name != "close")
        return {name: inspect.signature(getattr(kind, name)).parameters for name in public}

    assert calls(Client) == calls(AsyncClient)


async def test_a_job_from_submit_to_logs(client, tmp_path):
    (tmp_path / "in.txt").write_text("hello")
    spec = JobSpec(("sh", "-c", "cat in.txt | tee out.txt"), inputs=(Input("in.txt"),))
    assert (await client.plan(spec)).verdicts[0].site == "local"
    job_id = await client.submit(spec)
    [job] = await client.wait("last")
    assert (job.id, job.state, job.exit_code, job.site) == (job_id, State.DONE, 0, "local")
    assert (tmp_path / "out.txt").read_text() == "hello"
    assert (await client.job(job_id)).spec.directory == str(tmp_path)
    assert b"".join([chunk async for chunk in client.logs(job_id, offset=1)]) == b"ello"
    *_, before_last, last = [event async for event in client.events(job_id)]
    assert last.state is State.DONE
    assert [event async for event in client.events(job_id, after=before_last.seq)] == [last]
    assert [each[0].site for each in (await client.queues(), await client.machines("local"))] == ["local"] * 2
    assert (await client.sites())[0].scheduler == "direct"


async def test_arrays_keys_and_controls(client, tmp_path):
    spec = JobSpec(("true",), array=Array(Indices.span(1, 400)), hold=True)
    job_id = await client.submit(spec, key=tmp_path.name)
    assert await client.submit(spec, key=tmp_path.name) == job_id
    [folded] = await client.jobs(job_id, fold=True)
    assert folded.counts == {State.HELD: 400}
    assert (await client.why(f"{job_id}.1")).state is State.HELD
    assert await client.control(Control.CANCEL, job_id) == 400
    members = [f"{job_id}.{index}" for index in range(1, 401)]
    assert [(job.id, job.state) for job in await client.wait(*members)] == [
        (member, State.CANCELLED) for member in members
    ]


async def test_refusals_are_raised_as_their_error_classes(client):
    with pytest.raises(NotFoundError, match="999999"):
        await client.wait("999999")
    with pytest.raises(InvalidError, match="'1' cannot name"):
        await client.submit(JobSpec(("true",), env={"1": ""}))
    with pytest.raises(InvalidError, match="not UTF-8"):
        await client.submit(JobSpec(("echo", "\udce9")))
    with pytest.raises(FitsNowhereError):
        await client.submit(JobSpec(("true",), resources=Resources(cpus_per_task=100_000)))


async def test_streams_outlast_a_crash_and_repeat_nothing(client, installed, tmp_path):
    job_id = await client.submit(JobSpec(gated(tmp_path / "gate", before="echo one", after="echo two")))
    logs, progress = client.logs(job_id, follow=True), client.progress(job_id)
    events = client.events(job_id, follow=True)
    assert await anext(logs) == b"one\n"
    assert not (await anext(progress)).finished
    seen = [await anext(events)]

    await asyncio.to_thread(installed.kill_daemon, (await client.status()).pid)
    (tmp_path / "gate").touch()
    await client.status()

    assert [chunk async for chunk in logs] == [b"two\n"]
    assert [each async for each in progress][-1].counts == {State.DONE: 1}
    while seen[-1].state is not State.DONE:
        seen.append(await anext(events))
    await events.aclose()
    assert seen == [event async for event in client.events(job_id)]


@pytest.mark.parametrize("kind", [InThreads, AsyncClient])
async def test_a_submit_whose_reply_is_lost_makes_one_job(kind, installed, tmp_path):
    direct = Client(installed.paths)
    direct.status()
    submits = []

    async def relay_all_but_the_first_reply(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            submits.append(await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1])))
            with SocketAddress(installed.paths.socket) as address:
                replies, daemon = await asyncio.open_unix_connection(address)
            with closing(daemon):
                daemon.write(head.replace(b"keep-alive", b"close") + submits[-1])
                reply = await replies.read()
            writer.write(reply if len(submits) > 1 else reply[:-1])

    async with await asyncio.start_unix_server(relay_all_but_the_first_reply, "relay"):
        client = kind(Paths("", "", "relay", ""), autostart=False)
        job_id = await client.submit(JobSpec(("true",), name=str(tmp_path), hold=True))
        await client.close()
    assert len(submits) == 2
    assert [job.id for job in direct.jobs() if job.name == str(tmp_path)] == [job_id]


@pytest.mark.parametrize("kind", [InThreads, AsyncClient])
async def test_without_autostart_no_daemon_is_an_error(kind, tmp_path):
    client = kind(Paths(*(str(tmp_path / name) for name in "abcd")), autostart=False)
    with pytest.raises(UnavailableError, match="broker serve"):
        await client.sites()
    await client.close()
    assert list(tmp_path.iterdir()) == []


def test_the_manuals_examples_run(installed, tmp_path):
    (tmp_path / "data.txt").write_text("a\nb\n")
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    said = [subprocess.check_output((sys.executable, "-c", each), env=installed.env) for each in examples]
    assert said == [b"done 0 2 data.txt\n\n", b"done\n"]


def test_a_client_keeps_its_socket_but_not_beyond_the_daemon(installed, monkeypatch):
    client, dialled, dial = Client(installed.paths), [], connection.dial
    pid = client.status().pid
    monkeypatch.setattr(connection, "dial", lambda path: dialled.append(path) or dial(path))
    jobs = [client.submit(JobSpec(("true",), hold=True)) for _ in range(3)]
    assert not dialled
    installed.kill_daemon(pid)
    assert client.job(jobs[-1]).state is State.HELD
    assert client.control(Control.CANCEL, *jobs) == 3
