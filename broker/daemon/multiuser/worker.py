"""The process that runs one user's tasks, under their uid. It ends when the daemon does."""

import asyncio
import inspect
import os
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from broker.daemon.multiuser import login_proxy
from broker.daemon.multiuser.rpc import Function, RpcChannel
from broker.staging.executor import LocalExecutor
from broker.staging.threads import in_thread
from broker.tasks import SupervisedTasks

LAST_WORK_S = 10


async def _work(channel: socket.socket) -> None:
    streams = await asyncio.open_unix_connection(sock=channel, limit=2**21)
    directory = os.fsdecode((await streams[0].readuntil(b"\0"))[:-1])
    executor = LocalExecutor(directory, os.path.basename(directory), login_proxy.login_named)

    def bind(function: Callable[..., Any]) -> Function:
        return (
            partial(function, executor)
            if inspect.iscoroutinefunction(function)
            else partial(in_thread, function)
        )

    rpc = RpcChannel(streams, "the daemon", bind)
    listening = SupervisedTasks("the worker").start(rpc.listen())
    await rpc.lost.wait()
    await asyncio.wait([listening], timeout=LAST_WORK_S)
    os._exit(0)  # A thread may be stuck on a file, and must not outlast the next daemon's start.


if __name__ == "__main__":
    _channel = socket.socket(fileno=os.dup(0))  # No job or hook inherits the duplicate.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    asyncio.run(_work(_channel))
