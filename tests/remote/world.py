"""What the tests of logins share."""

import asyncio
import contextlib
from pathlib import Path

import pytest

from broker.remote.login import Login
from tests.sshd.relay import Relay
from tests.sshd.server import Sshd

LIBRARY = 'greet() { echo "hello $1"; }'
ODD_TEXT = "a b\n'\"$(echo no) `echo no` \\n \\ !x %s * ü 日本\t\r\n\n#"

on_both_transports = pytest.mark.parametrize("transport", ["asyncssh", "openssh"])


class World:
    """Starts servers, relays and logins, and ends them all after the test."""

    def __init__(self, stack, directory):
        self.directory = directory
        self.healths = []
        self.connects = []
        self._stack = stack

    def enter(self, context):
        return self._stack.enter_context(context)

    def sshd(self, *args, **options):
        return self.enter(Sshd(*args, **options))

    def relay(self, sshd):
        return self.enter(Relay(sshd.port))

    def login(self, site, library=LIBRARY):
        login = Login(
            site,
            state_dir=str(self.directory / ("state-" + "deep" * 30)),  # too long for a socket's address
            library=library,
            on_change=lambda: self.healths.append(login.health),
            on_connect=self.connects.append,
        )
        self._stack.push_async_callback(login.close)
        return login

    async def connected(self, site):
        login = self.login(site)
        await login.connect()
        return login

    async def started(self, site, health):
        login = self.login(site)
        login.start()
        await until(lambda: self.healths)
        assert login.health == health, login.reason
        return login


class Person:
    """Answers prompts in order."""

    def __init__(self, *answers):
        self.prompts = []
        self._answers = list(answers)

    async def __call__(self, prompt, echo):
        assert not echo
        self.prompts.append(prompt)
        return self._answers.pop(0)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def chunks_of(*chunks):
    for chunk in chunks:
        yield chunk


async def downloaded(login, script):
    pieces = []

    async def keep(piece):
        pieces.append(piece)

    reply = await login.download(script, keep)
    assert (reply.status, reply.stdout) == (0, "")
    return b"".join(pieces)


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


async def pid_in(path):
    await until(lambda: path.exists() and path.read_text().endswith("\n"))
    return int(path.read_text())
