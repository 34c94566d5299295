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
from broker.daemon.hooks.payload import HookEvent, occasions
from broker.daemon.loop import MainLoop
from broker.daemon.views.jobs import JobViewer
from broker.model.errors import BrokerError
from broker.model.units import format_duration
from broker.staging.executor import LocalExecutor, UserExecutor
from broker.store import cursors, queries
from broker.store.store import Store

log = logging.getLogger(__name__)

AT_ONCE = 4
START_S = 60  # for a user's worker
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
        self._following: asyncio.Task[None] | None = None

    async def mark(self, settings: Settings) -> None:
        """Before the engine's first step, in which jobs may end."""
        if settings.hook:
            await self._store.write(_position)

    async def configure(self, settings: Settings) -> None:
        """A hook hears of what ends while it is configured, and of nothing earlier."""
        self._settings = settings
        if not settings.hook:
            await self.close()
            await self._store.write(cursors.drop, _CURSOR)
        elif not self._following:
            seq = await self._store.write(_position)
            self._following = self._following or asyncio.create_task(self._follow(seq))

    async def close(self) -> None:
        if following := self._following:
            self._following = None
            following.cancel()
            await asyncio.gather(following, return_exceptions=True)

    async def _follow(self, seq: int) -> None:
        """Each owner has a line, so that none waits for another. It may get long, so it holds numbers."""
        lines: dict[str, asyncio.Queue[int]] = {}
        unfinished: OrderedDict[int, None] = OrderedDict()

        async def finish(done: int) -> None:
            """The cursor passes only calls that have ended."""
            del unfinished[done]
            with contextlib.suppress(BrokerError):  # the next write catches up
                await self._store.write(cursors.put, _CURSOR, next(iter(unfinished), seq + 1) - 1)

        async with asyncio.TaskGroup() as tasks:
            with self._loop.bells.on() as bell:
                while True:
                    found, reached = await self._next(seq, PAGE)
                    for occasion in found:
                        if (owner := occasion.job.owner) not in lines:
                            lines[owner] = asyncio.Queue()
                            tasks.create_task(self._serve(lines[owner], finish))
                        unfinished[occasion.seq] = None
                        lines[owner].put_nowait(occasion.seq)
                    if reached == seq:
                        await bell.wait()
                    seq = reached

    async def _serve(self, line: asyncio.Queue[int], finish: Callable[[int], Awaitable[None]]) -> None:
        room = asyncio.Semaphore(AT_ONCE)
        latest = dict[str, asyncio.Task[None]]()

        async def call(occasion: HookEvent, earlier: asyncio.Task[None] | None) -> None:
            if earlier:  # a job's end must not overtake its start
                await earlier
            await self._call(occasion)
            if latest[occasion.job.id] is asyncio.current_task():
                del latest[occasion.job.id]
            room.release()
            await finish(occasion.seq)

        async with asyncio.TaskGroup() as tasks:
            while True:
                seq = await line.get()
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
                viewer = JobViewer(self._loop.world, self._installation)
                return await occasions(self._store, viewer, entries), entries[-1][0] if entries else seq
            except Exception as error:  # giving up would silence the hook for good
                log.error("the hook has to wait: %s", error, exc_info=not isinstance(error, BrokerError))
                await asyncio.sleep(RETRY_S)

    async def _call(self, occasion: HookEvent) -> None:
        command, limit = self._settings.hook, self._settings.hook_timeout
        try:
            executor, facts = self._executor_of(occasion.job.owner), msgspec.json.encode(occasion)
            async with asyncio.timeout(limit + START_S):
                problem = await executor.run(_run, command, limit, facts, occasion.variables())
        except (BrokerError, TimeoutError, ValueError) as error:
            problem = f"gave no answer ({error})"
        if problem:
            log.warning("job %s: the hook %s %s", occasion.job.id, command[0], problem)


async def _run(
    executor: LocalExecutor,
    command: tuple[str, ...],
    limit: float,
    occasion: bytes,
    variables: dict[str, str],
) -> str | None:
    """As the job's owner. Returns what went wrong."""
    try:
        # Files, not pipes: a hook need not read, and may leave a process behind that keeps them open.
        with tempfile.TemporaryFile() as facts, tempfile.TemporaryFile() as said:
            facts.write(occasion + b"\n")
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
