"""The pool of long-lived shells on one connection: it lends them out, and opens and closes them."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from broker.model.errors import UnavailableError
from broker.remote.shell import Shell, StalledError, deadline
from broker.remote.transports.base import Connection, LoginError
from broker.tasks import SupervisedTasks

MOST_SHELLS = 5  # sshd allows 10 by default, and a person may share the connection.
MOST_INTERACTIVE = 4  # These are further shells, which `broker shell` and `broker forward` hold for hours.
_RESERVED_SHELLS = 3  # The pool takes this many sessions before an interactive shell may have one.
_REOPEN_DELAYS_S = (0.05, 0.2, 1.0)  # sshd frees a session a moment after its channel has closed.
_LOWERED_FOR_S = 600  # A refused session may have had a passing cause, so the lower cap expires.


class ShellPool:
    """Of five shells, one is the scheduler's and three may carry big transfers: one is left for the rest."""

    def __init__(self, connection: Connection, library: str, timeout: float, on_lost: Callable[[str], None]):
        self.lost = False
        self._connection = connection
        self._library = library
        self._timeout = timeout
        self._on_lost = on_lost
        self._shells: set[Shell] = set()
        self._idle: list[Shell] = []
        self._waiting: list[tuple[bool, asyncio.Future[Shell]]] = []
        self._interactive: set[Shell] = set()
        self._opening_interactive = asyncio.Lock()
        self._opening = False
        self._lowered_cap, self._lowered_until = MOST_SHELLS, 0.0
        self._transfers = 0
        self._transfer_ended = asyncio.Event()
        self._closed = False
        self._tasks, self._closings = SupervisedTasks("a connection"), SupervisedTasks("a connection")
        self._tasks.start(self._watch())

    @property
    def cap(self) -> int:
        return self._lowered_cap if time.monotonic() < self._lowered_until else MOST_SHELLS

    @property
    def has_room_for_transfer(self) -> bool:
        return self._transfers < max(1, self.cap - 2)

    @contextlib.asynccontextmanager
    async def big_transfer(self) -> AsyncIterator[None]:
        while not self.has_room_for_transfer:
            self._transfer_ended.clear()
            await self._transfer_ended.wait()
        self._transfers += 1
        try:
            yield
        finally:
            self._transfers -= 1
            self._transfer_ended.set()

    @contextlib.asynccontextmanager
    async def shell(self, *, scheduler: bool = False) -> AsyncIterator[Shell]:
        """Lend the first shell that comes free or opens. One that is left in mid-call is not used again."""
        shell = await self._acquire(scheduler)
        stalled = False
        try:
            yield shell
        except StalledError:
            stalled = True
            raise
        finally:
            if stalled and not self._closed:
                self._tasks.start(self._reap(shell))
            else:
                self._release(shell)

    @contextlib.asynccontextmanager
    async def interactive_shell(self) -> AsyncIterator[Shell]:
        """Open a shell outside the pool, but only with a session that the daemon's own work can spare."""
        async with self._opening_interactive:
            advice = "end another `broker shell` or `broker forward` there"
            if len(self._interactive) >= MOST_INTERACTIVE:
                raise UnavailableError(f"one login has at most {MOST_INTERACTIVE} of these open; {advice}")
            try:
                while len(self._shells) < _RESERVED_SHELLS:
                    self._shells.add(spare := await self._open_with_retries())
                    self._release(spare)
                self._interactive.add(shell := await self._open_with_retries())
            except StalledError:
                raise
            except LoginError as error:
                fix = advice if self._interactive else "its sshd needs a `MaxSessions` of 4 or more"
                raise UnavailableError(f"the site has no SSH session to spare ({error}); {fix}") from None
        try:
            yield shell
        finally:
            self._discard(shell)

    async def close(self) -> None:
        self._closed = True
        self._fail_waiting("the connection has ended")
        await self._tasks.stop()
        for shell in self._shells | self._interactive:
            self._discard(shell)
        await asyncio.gather(self._connection.close(), self._closings.join())

    async def _acquire(self, scheduler: bool) -> Shell:
        if self._closed or self.lost:
            raise LoginError("the connection has ended")
        turn = asyncio.Future[Shell]()
        self._waiting.append((scheduler, turn))
        self._hand_out()
        try:
            async with deadline(self._timeout):
                return await turn
        except BaseException:
            if turn.done() and not turn.cancelled() and not turn.exception():
                self._release(turn.result())
            raise

    def _release(self, shell: Shell) -> None:
        if shell in self._shells:
            self._idle.append(shell)
            self._hand_out()

    def _hand_out(self) -> None:
        for shell in [shell for shell in self._idle if not shell.idle]:
            self._discard(shell)
        for scheduler, turn in self._waiting:
            if not turn.done() and (chosen := self._choose(scheduler)):
                self._idle.remove(chosen)
                turn.set_result(chosen)
        self._waiting = [(scheduler, turn) for scheduler, turn in self._waiting if not turn.done()]
        if self._waiting and not self._opening and len(self._shells) < self.cap:
            self._opening = True
            self._tasks.start(self._grow())

    def _choose(self, scheduler: bool) -> Shell | None:
        """The scheduler's environment is kept from other calls, unless there can be only one shell."""
        plain = [shell for shell in self._idle if not shell.prepared]
        prepared = [shell for shell in self._idle if shell.prepared]
        usable = prepared + plain if scheduler or self.cap == 1 else plain
        return usable[0] if usable else None

    async def _grow(self) -> None:
        try:
            self._shells.add(shell := await self._open_with_retries())
            self._idle.append(shell)
        except LoginError as error:
            if not self._shells:
                self._lose(str(error))
                return
            self._lowered_cap, self._lowered_until = len(self._shells), time.monotonic() + _LOWERED_FOR_S
        self._opening = False
        self._hand_out()

    async def _open_with_retries(self) -> Shell:
        """With other shells to fall back on, one more try tells a limit from a session not yet freed."""
        for delay in _REOPEN_DELAYS_S:
            try:
                return await self._open()
            except StalledError:
                raise
            except LoginError:
                if self._shells and delay != _REOPEN_DELAYS_S[0]:
                    raise
            await asyncio.sleep(delay)
        return await self._open()

    async def _open(self) -> Shell:
        async with deadline(self._timeout):
            shell = Shell(await self._connection.open())
            try:
                await shell.greet(self._library)
            except BaseException:
                self._discard(shell)
                raise
        return shell

    async def _reap(self, shell: Shell) -> None:
        """Kill a stalled call. Its shell stays open meanwhile if it can, so that its pid is not reused."""
        try:
            with contextlib.suppress(LoginError):
                async with deadline(self._timeout):
                    if not await shell.interrupt():
                        if len(self._shells) >= self.cap:  # The other shells may all hang too.
                            self._discard(shell)
                        async with self.shell() as other:
                            await other.run(f"broker_kill_tree {shell.pid}")
        finally:
            if shell in self._shells:
                self._discard(shell)
        self._hand_out()

    def _discard(self, shell: Shell) -> None:
        self._shells.discard(shell)
        self._interactive.discard(shell)
        if shell in self._idle:
            self._idle.remove(shell)
        self._closings.start(shell.close())

    async def _watch(self) -> None:
        self._lose(await self._connection.wait_lost())

    def _lose(self, cause: str) -> None:
        self.lost = True
        self._fail_waiting(cause)
        self._on_lost(cause)

    def _fail_waiting(self, reason: str) -> None:
        for _, turn in self._waiting:
            if not turn.done():
                turn.set_exception(LoginError(reason))
