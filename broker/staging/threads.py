"""Run file work in threads, so that a slow disk does not stop the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# A download keeps its thread while it lasts, and must never wait for one that another download holds.
_threads = ThreadPoolExecutor(1024, "files")


async def in_thread(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """A cancelled call waits for its thread to finish, so that the next try never overlaps this one."""
    work = asyncio.get_running_loop().run_in_executor(_threads, function, *arguments)
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.gather(work, return_exceptions=True)
        raise


def join_all() -> None:
    _threads.shutdown()
