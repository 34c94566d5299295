"""Run the completion hook from the numbered log. A restart may repeat a call, and never loses one."""

import asyncio
import contextlib
import logging
import os
import signal
import tempfile
from collections import OrderedDict
from collections.abc import Awaitable, Callable

import msgspec
from sqlalchemy import Connection

from broker.config.settings import Settings
from broker.daemon.hooks.payload import HookEvent, hook_events
from broker.daemon.loop import MainLoop
from broker.daemon.views.jobs import JobViewer
from broker.model.errors import BrokerError
from broker.model.units import format_duration
from broker.staging.executor import LocalExecutor, UserExecutor
from broker.store import cursors, queries
from broker.store.store import Store
from broker.tasks import SupervisedTasks

log = logging.getLogger(__name__)

AT_ONCE = 4
START_S = 60  # A user's worker may need this long to start.
PAGE = 200
RETRY_S = 10
_CURSOR = "hook"


class HookRunner:
    def __init__(
        self, store: Store, loop: MainLoop, installation: str, executor_of: Callable[[str], UserExecutor]
    ) -> None:
        self._executor_of = executor_of
        self._store, self._loop, self._installation = store, loop, installation
        self._settings = Settings(sites={})
        self._tasks = SupervisedTasks("the hook")
        self._following: asyncio.Task[None] | None = None

    async def mark(self, settings: Settings) -> None:
        """Fix the hook's position in the log before the engine's first step, in which jobs may end."""
        if settings.hook:
            await self._store.write(_position)

    async def configure(self, settings: Settings) -> None:
        """A hook hears of what ends while it is configured, and of nothing earlier."""
        self._settings = settings
        if not settings.hook:
            await self.close()
            await self._store.write(cursors.drop, _CURSOR)
        elif not self._following:
            await self._store.write(_position)
            self._following = self._following or self._tasks.keep_running(self._follow)

    async def close(self) -> None:
        self._following = None
        await self._tasks.stop()

    async def _follow(self) -> None:
        """Each owner has a queue, so none waits for another. It holds log numbers, as it can grow long."""
        seq = await self._store.write(_position)
        queues: dict[str, asyncio.Queue[int]] = {}
        unfinished: OrderedDict[int, None] = OrderedDict()

        async def finish(done: int) -> None:
            """The cursor passes only calls that have ended."""
            del unfinished[done]
            with contextlib.suppress(BrokerError):  # The next write catches up.
                await self._store.write(cursors.put, _CURSOR, next(iter(unfinished), seq + 1) - 1)

        async with asyncio.TaskGroup() as tasks:
            with self._loop.notifier.subscribe() as subscription:
                while True:
                    found, reached = await self._next(seq, PAGE)
                    for event in found:
                        if (owner := event.job.owner) not in queues:
                            queues[owner] = asyncio.Queue()
                            tasks.create_task(self._serve(queues[owner], finish))
                        unfinished[event.seq] = None
                        queues[owner].put_nowait(event.seq)
                    if reached == seq:
                        await subscription.wait()
                    seq = reached

    async def _serve(self, queue: asyncio.Queue[int], finish: Callable[[int], Awaitable[None]]) -> None:
        room = asyncio.Semaphore(AT_ONCE)
        latest = dict[str, asyncio.Task[None]]()

        async def call(event: HookEvent, earlier: asyncio.Task[None] | None) -> None:
            if earlier:  # A job's end must not overtake its start.
                await earlier
            await self._call(event)
            if latest[event.job.id] is asyncio.current_task():
                del latest[event.job.id]
            room.release()
            await finish(event.seq)

        async with asyncio.TaskGroup() as tasks:
            while True:
                seq = await queue.get()
                found, reached = await self._next(seq - 1, 1)
                if found and reached == seq:
                    await room.acquire()
                    job = found[0].job.id
                    latest[job] = tasks.create_task(call(found[0], latest.get(job)))
                else:
                    await finish(seq)

    async def _next(self, seq: int, most: int) -> tuple[list[HookEvent], int]:
        while True:
            try:
                entries = await self._store.read(queries.log_entries, (), seq, most)
                viewer = JobViewer(self._loop.queries, self._installation)
                return await hook_events(self._store, viewer, entries), entries[-1][0] if entries else seq
            except BrokerError as error:  # Giving up would kill the calls that are under way.
                log.error("the hook has to wait: %s", error)
                await asyncio.sleep(RETRY_S)

    async def _call(self, event: HookEvent) -> None:
        command, limit = self._settings.hook, self._settings.hook_timeout
        try:
            executor, facts = self._executor_of(event.job.owner), msgspec.json.encode(event)
            async with asyncio.timeout(limit + START_S):
                problem = await executor.run(_run, command, limit, facts, event.variables())
        except (BrokerError, TimeoutError, ValueError) as error:
            problem = f"gave no answer ({error})"
        if problem:
            log.warning("job %s: the hook %s %s", event.job.id, command[0], problem)


async def _run(
    executor: LocalExecutor,
    command: tuple[str, ...],
    limit: float,
    event: bytes,
    variables: dict[str, str],
) -> str | None:
    """Run the hook as the job's owner, and return what went wrong, if anything."""
    try:
        # Pipes could block: a hook need not read, and may leave a process behind that keeps them open.
        with tempfile.TemporaryFile() as facts, tempfile.TemporaryFile() as said:
            facts.write(event + b"\n")
            facts.seek(0)
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=facts,
                stdout=said,
                stderr=said,
                env=os.environ | variables,
                start_new_session=True,
            )
            outcome = await _outcome(process, limit)
            said.seek(max(said.seek(0, os.SEEK_END) - 500, 0))
            return outcome and f"{outcome}: {said.read().decode(errors='replace').strip()!r}"
    except OSError as error:
        return f"cannot be run ({error.strerror}); check [hooks] on_end"


async def _outcome(process: asyncio.subprocess.Process, limit: float) -> str | None:
    try:
        status = await asyncio.wait_for(process.wait(), limit)
    except TimeoutError:
        return f"was killed after {format_duration(limit)}, its `timeout`"
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    return f"exited with code {status}" if status else None


def _position(connection: Connection) -> int:
    if (seq := cursors.get(connection, _CURSOR)) is None:
        cursors.put(connection, _CURSOR, seq := queries.last_seq(connection))
    return seq
