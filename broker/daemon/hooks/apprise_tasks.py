"""Run Apprise with one user's rights, because a URL can name local files, sockets and the desktop."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import msgspec

from broker.model.units import format_duration
from broker.staging.executor import LocalExecutor
from broker.store.notifications import Message

TIME_LIMIT_S = 60
_PROGRAM = Path(__file__).with_name("apprise_process.py")
_MOST_REMEMBERED = 100

# Apprise takes most of a second to load, and a workflow submits many jobs with the same URLs.
_accepted: set[tuple[str, ...]] = set()


async def check_urls(executor: LocalExecutor | None, urls: tuple[str, ...]) -> str | None:
    """Return what is wrong with the URLs, if anything. Nothing is sent."""
    if urls in _accepted:
        return None
    if problem := await _run(urls, None):
        return problem
    if len(_accepted) >= _MOST_REMEMBERED:
        _accepted.clear()
    _accepted.add(urls)
    return None


async def send(executor: LocalExecutor | None, url: str, message: Message) -> str | None:
    """Return what went wrong, if anything."""
    return await _run((url,), message)


async def _run(urls: tuple[str, ...], message: Message | None) -> str | None:
    """The URLs go through a pipe, because other users can read a process's arguments."""
    try:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", _PROGRAM, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
        )
    except OSError as error:
        return f"Apprise could not be started ({error.strerror})"
    try:
        async with asyncio.timeout(TIME_LIMIT_S):
            said, _ = await process.communicate(msgspec.json.encode((urls, message)))
    except TimeoutError:
        return f"there was no answer in {format_duration(TIME_LIMIT_S)}"
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    return (
        f"Apprise failed with code {process.returncode}"
        if process.returncode
        else said.decode().strip() or None
    )
