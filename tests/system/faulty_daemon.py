"""The real daemon, with one fault at one step of the protocol.

    python -m tests.system.faulty_daemon kill|cut STEP before|during|after SIGN

`after` strikes once the site has done the step and before the daemon has heard so. `during` strikes when the
site is in the middle of it. The file SIGN is made when the fault happens.
"""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from pathlib import Path

from broker.config.paths import locate
from broker.daemon.serve import serve
from broker.daemon.sites.agent import SiteAgent
from broker.remote.login import Login, LoginError
from broker.remote.spool import Spool
from broker.staging import user_tasks

fault, step, moment, sign = *sys.argv[1:4], Path(sys.argv[4])
SUBMITTING = "submitting"  # beside SIGN: the test's sbatch makes it, and then waits for SIGN


def strike():
    if sign.exists():
        return False
    sign.touch()
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    for descriptor in os.listdir("/proc/self/fd"):
        with (
            contextlib.suppress(OSError),
            socket.fromfd(int(descriptor), socket.AF_INET, socket.SOCK_STREAM) as peer,
        ):
            if peer.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) == socket.AF_INET:
                peer.shutdown(socket.SHUT_RDWR)
    return True


def around(owner, name, applies):
    real = getattr(owner, name)

    async def sabotaged(self, *arguments):
        if moment == "before" and applies(*arguments):
            strike()
        result = await real(self, *arguments)
        if moment == "after" and applies(*arguments) and result and strike():
            raise LoginError("the reply was lost")
        return result

    setattr(owner, name, sabotaged)


def during_upload(real):
    async def upload(self, script, chunks):
        async def counted(sent=0):
            async for chunk in chunks:
                if (sent := sent + len(chunk)) > 3_000_000:
                    strike()
                yield chunk

        return await real(self, script, counted())

    return upload


def during_download(real):
    async def download(self, script, sink):
        async def striking(data):
            await sink(data)
            strike()

        return await real(self, script, striking)

    return download


def during_submit(real):
    async def submit(self, *arguments):
        call = asyncio.ensure_future(real(self, *arguments))
        while not sign.with_name(SUBMITTING).exists():
            await asyncio.sleep(0.01)
        strike()
        return await call

    return submit


match step, moment:
    case "Upload", "during":
        Login.upload = during_upload(Login.upload)
    case "Collect", "during":
        Login.download = during_download(Login.download)
    case "Submit", "during":
        Spool.submit = during_submit(Spool.submit)
    case "Deliver", "before":
        user_tasks.deliver = lambda *_: strike()
    case "Inbox", _:
        around(Spool, "inbox", lambda: True)
    case _:
        around(SiteAgent, "_carry_out", lambda action: type(action).__name__ == step)
serve(locate())
