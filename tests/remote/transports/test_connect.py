"""Connecting reads no file and asks for no account on the event loop."""

import contextlib

import pytest

from broker.model.sites import SiteSettings
from broker.remote.transports.base import CredentialsError
from broker.remote.transports.connect import connect_to_host
from broker.remote.transports.login_files import LoginFiles
from tests.remote.blocking import record_blocking_calls
from tests.remote.world import on_both_transports


async def test_a_local_login_finds_its_spool_without_blocking(world, monkeypatch):
    monkeypatch.setenv("HOME", str(world.directory))
    blocking = record_blocking_calls(monkeypatch)
    login = await world.connected(SiteSettings(name="here", spool="$HOME/spool"))
    assert (login.facts.spool, blocking) == (f"{world.directory}/spool", [])


@pytest.mark.lab
@on_both_transports
@pytest.mark.parametrize("has_key", [True, False])
async def test_an_ssh_connect_does_not_block(world, monkeypatch, transport, has_key):
    options = {} if has_key else {"key": str(world.directory / "missing")}
    site = world.sshd().site(transport=transport, **options)
    blocking = record_blocking_calls(monkeypatch)
    with contextlib.nullcontext() if has_key else pytest.raises(CredentialsError):
        connection = await connect_to_host(site, site.host[0], LoginFiles(site), None, str(world.directory))
        await connection.close()
    assert blocking == []
