"""Background tasks, and the one policy for their failures.

A failure is always logged, and never stops another task. A task that should run for ever is started again.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from broker.model.errors import BrokerError

log = logging.getLogger(__name__)

FIRST_RESTART_S, SLOWEST_RESTART_S = 1, 60
STOP_TIMEOUT_S = 2


class SupervisedTasks:
    """A task group that lives as long as its owner. Unlike asyncio's, it survives a member's failure."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, name=getattr(work, "__qualname__", None))
        self._tasks.add(task)
        task.add_done_callback(self._on_done)
        return task

    def keep_running(self, work: Callable[..., Awaitable[None]], *arguments: object) -> asyncio.Task[None]:
        """Run `work` until it returns. After a failure it starts again, each time after a longer pause."""
        return self.start(self._restart(partial(work, *arguments), work.__qualname__))

    def cancel(self) -> set[asyncio.Task[None]]:
        """Cancel each task only once, because a second cancel would cut its clean-up short."""
        cancelled = {task for task in self._tasks if task.cancel()}
        self._tasks.clear()
        return cancelled

    async def stop(self) -> None:
        """Cancel all tasks. The wait is bounded, because a task may be waiting for a hung file system."""
        if cancelled := self.cancel():
            for task in (await asyncio.wait(cancelled, timeout=STOP_TIMEOUT_S))[1]:
                log.warning("%s: %s is slow to stop, and is left to finish", self._subject, task.get_name())

    async def join(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _restart(self, work: Callable[[], Awaitable[None]], name: str) -> None:
        pause = FIRST_RESTART_S
        while True:
            try:
                return await work()
            except Exception as error:
                log_failure(f"{self._subject}: {name} starts again in {pause}s", error)
            await asyncio.sleep(pause)
            pause = min(pause * 2, SLOWEST_RESTART_S)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log_failure(f"{self._subject}: {task.get_name()}", error)


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """Raise the first failure itself, where `asyncio.TaskGroup` would raise an ExceptionGroup."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


def log_failure(subject: str, error: BaseException) -> None:
    """A BrokerError explains itself. Any other exception is a bug, so its traceback is logged."""
    if isinstance(error, BrokerError):
        log.warning("%s: %s", subject, error)
    else:
        log.error("%s: an unexpected fault", subject, exc_info=error)


def describe_failure(error: BaseException) -> str:
    if isinstance(error, BrokerError):
        return str(error)
    # The repr of a UnicodeError holds its whole text, which may be a job's script with its secrets.
    return f"the daemon met a fault of its own ({type(error).__name__}: {error}); see its log"
