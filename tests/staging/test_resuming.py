"""A download that was cut goes on where it stopped, but only if the file is provably the same."""

import asyncio
import os
import random
import subprocess
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as WebServer

from broker.model.errors import UnavailableError
from broker.model.units import MIB
from broker.staging.data_sets.cksum import Cksum
from broker.staging.servers.downloads import Downloads
from broker.staging.servers.url_copy import ServerConnections
from tests.staging import servers

OLD, NEW = (random.Random(seed).randbytes(10 * MIB) for seed in (1, 2))


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "served").mkdir()
    return root


@pytest.fixture(params=["http", "http without ranges", "ftp", "sftp"])
async def url(request, root, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    async with AsyncExitStack() as stack:
        if request.param == "http":
            (app := web.Application()).router.add_static("/", root)
            yield str((await stack.enter_async_context(WebServer(app))).make_url("")).rstrip("/")
        elif request.param == "ftp":
            yield stack.enter_context(servers.ftp(root))
        elif request.param == "sftp":
            serving = servers.sftp(root, tmp_path / ".ssh/known_hosts")
            yield await asyncio.to_thread(stack.enter_context, serving)
        else:
            yield stack.enter_context(servers.web(root)).url


def serve(path, data, mtime):
    path.write_bytes(data)
    os.utime(path, (mtime, mtime))


async def fetch(tmp_path, url, cut_after=None):
    """Return the file and how many bytes of it were kept from earlier. Each call acts as a new daemon."""
    counts = []

    def count(size):
        counts.append(size)
        if cut_after and sum(counts) > cut_after:
            raise ConnectionResetError

    async with (
        Downloads(str(tmp_path / "depot")).of(url) as download,
        aclosing(ServerConnections(None, count)) as connections,
    ):
        await connections.fetch(download)
        return Path(download.path).read_bytes(), counts[0] + sum(each for each in counts if each < 0)


@pytest.mark.parametrize("change", ["none", "contents", "too recent to tell"])
async def test_a_download_resumes_only_if_the_file_is_unchanged(request, url, root, tmp_path, change):
    mtime = 4e9 if change == "too recent to tell" else 1e9
    serve(root / "f", OLD, mtime)
    with pytest.raises(UnavailableError):
        await fetch(tmp_path, f"{url}/f", cut_after=5 * MIB)
    server = request.node.callspec.params["url"]
    if change != "none":
        serve(root / "f", NEW, mtime + (change == "contents" or server == "http"))  # An ETag is trusted.
    data, kept = await fetch(tmp_path, f"{url}/f")
    assert data == (OLD if change == "none" else NEW)
    assert kept >= 4 * MIB if change == "none" and server != "http without ranges" else kept == 0
    assert not os.listdir(tmp_path / "depot")


async def test_downloads_that_nobody_continues_are_removed(root, tmp_path):
    serve(root / "f", OLD, 1e9)
    with servers.ftp(root) as url, pytest.raises(UnavailableError):
        await fetch(tmp_path, f"{url}/f", cut_after=5 * MIB)
    downloads = Downloads(str(tmp_path / "depot"))
    assert await downloads.clean(frees=True, idle_s=60) == []
    [size] = await downloads.clean(frees=True)
    assert size >= 4 * MIB and not os.listdir(tmp_path / "depot")


@pytest.mark.parametrize("size", [0, 1, 256, 70_000])
def test_the_checksum_is_that_of_cksum(size):
    checksum = Cksum()
    checksum.update(OLD[: size // 2])
    checksum.update(OLD[size // 2 : size])
    assert f"{checksum}\n".encode() == subprocess.check_output("cksum", input=OLD[:size])
