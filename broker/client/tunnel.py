"""The background process that keeps one SSH session to a gateway, and offers it on local sockets.

It closes its standard output once the sockets listen. What it prints before that is the reason why it failed.
"""

import asyncio
import os
import select
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from broker.client.multiplexer import GREETING, START, Multiplexer
from broker.client.ssh import SshEndpoint
from broker.model.errors import UnavailableError
from broker.tasks import task_group

IDLE_S = 8 * 3600
GREETING_TIMEOUT_S = 60
_CHECK_S = 1
_BACKLOG = 1024
_NOT_FOUND = 127  # A shell exits with this status if a command does not exist.
_SHOWN_BYTES = 500


def main(url: str, *control: str) -> None:
    gateway = SshEndpoint(url)
    command = gateway.ssh(*control, "-o", "BatchMode=yes", run=gateway.bridge_command)
    ssh = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert ssh.stdin and ssh.stdout
    try:
        _await_greeting(gateway, ssh, ssh.stdout)
        asyncio.run(_serve(gateway, Multiplexer(ssh.stdout, ssh.stdin)))
    except (UnavailableError, OSError) as error:
        print(error, flush=True)
    finally:
        ssh.kill()  # This also ends the thread that reads from it.


def _await_greeting(gateway: SshEndpoint, ssh: subprocess.Popen[bytes], output: IO[bytes]) -> None:
    """Skip what the login scripts print."""
    heard, deadline = b"", time.monotonic() + GREETING_TIMEOUT_S
    while GREETING not in heard:
        if not select.select([output], [], [], max(deadline - time.monotonic(), 0))[0]:
            raise UnavailableError(
                f"broker did not start at {gateway.url} within {GREETING_TIMEOUT_S}s{_quoted(heard)}; your "
                "login scripts there must not read input or start another shell when there is no terminal"
            )
        if not (data := os.read(output.fileno(), 4096)):
            raise _failure(gateway, ssh.wait(), heard)
        heard = heard[-_SHOWN_BYTES:] + data


def _failure(gateway: SshEndpoint, status: int, heard: bytes) -> UnavailableError:
    if status == _NOT_FOUND:
        return UnavailableError(
            f"a login to {gateway.url} without a terminal does not find `{gateway.program}`. Install it "
            f"there, and put it on that PATH or name it, as in BROKER_URL={gateway.url}/~/venv/bin/broker"
        )
    with suppress(OSError):
        heard += Path(gateway.log).read_bytes()[-_SHOWN_BYTES:]
    return UnavailableError(
        f"`{gateway.program} bridge` at {gateway.url} ended with status {status}{_quoted(heard)}; "
        "check your login scripts there, and that both machines have the same version of broker"
    )


def _quoted(heard: bytes) -> str:
    said = heard[-_SHOWN_BYTES:].decode(errors="replace").strip()
    return f", after printing {said!r}" if said else ""


async def _serve(gateway: SshEndpoint, session: Multiplexer) -> None:
    used_at = time.time()

    async def carry(payload: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal used_at
        with suppress(asyncio.CancelledError):  # Python 3.11 logs a handler that ends by being cancelled.
            await session.open(payload, reader, writer)
        used_at = time.time()

    async def end_when_unused() -> None:
        """The socket goes at `broker logout`, and when the system clears its temporary files."""
        with suppress(FileNotFoundError):
            while os.path.samestat(own, os.stat(path)) and (
                session.streams or time.time() < used_at + IDLE_S
            ):
                await asyncio.sleep(_CHECK_S)
        running.cancel()

    for payload in (b"", START):
        path = gateway.socket(autostart=bool(payload))
        await asyncio.start_unix_server(partial(carry, payload), path, backlog=_BACKLOG)
    own = os.stat(path)
    os.dup2(2, 1)
    async with task_group() as group:
        running = group.create_task(session.run())
        watching = group.create_task(end_when_unused())
        running.add_done_callback(lambda _: watching.cancel())


if __name__ == "__main__":
    main(*sys.argv[1:])
