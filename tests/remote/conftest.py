import contextlib

import pytest

from tests.remote.world import World


@pytest.fixture
async def world(tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr("broker.remote.login._FILE_CHECK_S", 0.02)
    async with contextlib.AsyncExitStack() as stack:
        yield World(stack, tmp_path)
