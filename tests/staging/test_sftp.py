"""An `sftp://` URL reaches the host that `ssh` would reach."""

import os
from contextlib import aclosing

import pytest

from broker.model.errors import InvalidError
from broker.staging.servers.downloads import Download
from broker.staging.servers.url_copy import ServerConnections
from broker.staging.urls import Address
from tests.staging import servers
from tests.staging.archives import fill


@pytest.fixture
def server_port(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    fill(tmp_path / "served", {"f": "text"})
    with servers.sftp(tmp_path / "served", tmp_path / "hosts-of-me") as url:
        yield url.rpartition(":")[2]


async def fetch(url, path):
    async with aclosing(ServerConnections(None, lambda _: None)) as connections:
        await connections.fetch(download := Download(Address.parse(url), f"{path}.download"))
        os.rename(download.path, path)
    return path.read_text()


async def test_aliases_includes_matches_and_tokens_are_resolved_by_ssh(tmp_path, server_port):
    config = f"Host *\n HostName 127.0.0.1\nInclude {tmp_path}/included\n"
    included = (
        f"Host Store\n Port {server_port}\n"
        f'Match final exec "test %p = {server_port}"\n UserKnownHostsFile {tmp_path}/hosts-of-%r\n'
        "Host *\n Port 1\n"
    )
    fill(tmp_path, {".ssh/config": config, "included": included})
    assert await fetch(f"sftp://{servers.LOGIN}@Store/f", tmp_path / "copy") == "text"


async def test_a_fault_in_ssh_config_is_permanent_and_named(tmp_path, server_port):
    fill(tmp_path, {".ssh/config": "Prot 22\n"})
    with pytest.raises(InvalidError, match=r"cannot use ssh_config.*line 1"):
        await fetch(f"sftp://{servers.LOGIN}@127.0.0.1:{server_port}/f", tmp_path / "copy")
