"""Runs commands and transfers over one connection, each on a suitable shell and with a deadline."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator

from msgspec import Struct
from msgspec.structs import replace

from broker.model.native import Reply
from broker.model.sites import SiteSettings
from broker.model.units import MIB
from broker.remote.shell import Collector, OverflowingError, Shell, Sink, Source, deadline
from broker.remote.shell_pool import ShellPool
from broker.remote.transports.base import LoginError

log = logging.getLogger(__name__)

SMALL_TRANSFER = MIB
_LEAST_LOGIN_S = 10
_LOGIN_RETRY_S = 300

# The script prints one line for each fact, even if a command is missing. Some hosts lack `head -c`.
_PRINT_HOST_FACTS = """printf '%s\\n' "$HOME" "$(id -un || id -u)" "$(uname -n)" "$(uname -s)" "$(uname -r)" \
"$(uname -m)" "$(echo yes | head -c 1)" "$(date +%s)" "$(getconf GNU_LIBC_VERSION)" "$(command -v gzip)"
"""


class HostFacts(Struct, frozen=True):
    home: str
    user: str
    hostname: str
    os: str
    os_version: str
    arch: str
    clock_offset_s: float  # the site's clock minus the gateway's; 0 when too small to measure
    spool: str | None = None  # the site's `spool` with its variables filled in, if it has any
    spool_problem: str | None = None  # why those variables could not be filled in
    glibc: str = ""  # its version, if the host has it
    has_gzip: bool = False


class CommandRunner:
    def __init__(self, site: SiteSettings, pool: ShellPool) -> None:
        self.pool = pool
        self._login_problem: str | None = None
        self._login_retry_at = math.inf  # A login that failed may only have been slow.
        self._prelude_problem: str | None = None
        self._site = site
        self._scheduler_lock = asyncio.Lock()
        self._repeat_prelude = False  # True after a command has failed under a failed prelude.
        self._can_count_bytes = False

    @property
    def prelude_problem(self) -> str | None:
        return "; ".join(filter(None, (self._login_problem, self._prelude_problem))) or None

    async def survey(self) -> HostFacts:
        async with self.pool.shell() as shell, deadline(self._site.timeout):
            asked = time.time()
            reply = await shell.run(_PRINT_HOST_FACTS)
            answered = time.time()
        try:
            home, user, hostname, system, version, arch, counted, clock, libc, gzip = (
                reply.stdout.splitlines()
            )
            offset = int(clock) + 0.5 - (asked + answered) / 2  # `date` rounds down.
        except ValueError:
            raise LoginError(f"the host lacks `id`, `uname` or `date` on its PATH: {reply.stderr}") from None
        self._can_count_bytes = counted == "y"
        measurable = abs(offset) > 1 + (answered - asked) / 2
        facts = HostFacts(home, user, hostname, system, version, arch, offset if measurable else 0)
        return replace(facts, glibc=libc.removeprefix("glibc "), has_gzip=bool(gzip))

    async def run(self, script: str) -> Reply:
        async with self.pool.shell() as shell, deadline(self._site.timeout):
            return await shell.run(script, watched=self.pool.cap == 1)  # No other shell could kill it.

    async def run_scheduler(self, script: str) -> Reply:
        async with self._scheduler_lock:
            while (reply := await self._run_prepared(script)) is None:
                log.info("%s: taking a login's environment anew", self._site.name)
            self._repeat_prelude = bool(reply.status and self._prelude_problem)
        if reply.status and self.prelude_problem:
            return replace(reply, stderr=f"{reply.stderr}\n{self.prelude_problem}".lstrip())
        return reply

    async def _run_prepared(self, script: str) -> Reply | None:
        """Return None if the shell's environment is out of date, so that the caller takes a new shell."""
        async with self.pool.shell(scheduler=True) as shell:
            if is_new := not shell.prepared:
                await self._adopt_login(shell)
            async with deadline(self._site.timeout):
                if is_new:
                    await self._run_prelude(shell)
                    # The checksum is taken last, since a profile or the prelude may write to those files.
                    shell.profiles = await _sum_profiles(shell)
                elif time.monotonic() > self._login_retry_at or await _sum_profiles(shell) != shell.profiles:
                    shell.retire()
                    return None
                elif self._repeat_prelude:
                    await self._run_prelude(shell)
            async with deadline(self._site.timeout):
                return await shell.run(script, watched=True)

    async def upload(self, script: str, chunks: AsyncIterator[bytes]) -> Reply:
        start = bytearray()
        async for chunk in chunks:
            start += chunk
            if len(start) > SMALL_TRANSFER:
                async with self.pool.big_transfer(), self.pool.shell() as shell:
                    return await shell.feed_rest(script, bytes(start), chunks, self._site.timeout)
        async with self.pool.shell() as shell:
            if self._can_count_bytes:
                return await shell.feed(script, bytes(start), self._site.timeout)
            return await shell.feed_rest(script, bytes(start), chunks, self._site.timeout)

    async def download(self, script: str, sink: Sink) -> Reply:
        """The size is unknown, so while big transfers fill their shells, try it as a small transfer."""
        if not self.pool.has_room_for_transfer and self.pool.cap > 2:
            output = Collector(SMALL_TRANSFER)
            try:
                async with self.pool.shell() as shell:
                    reply = await shell.download(script, output, self._site.timeout)
            except OverflowingError:
                pass
            else:
                await sink(bytes(output.data))
                return reply
        async with self.pool.big_transfer(), self.pool.shell() as shell:
            return await shell.download(script, sink, self._site.timeout)

    async def interact(self, script: str, source: Source, sink: Sink) -> Reply:
        async with self.pool.interactive_shell() as shell:
            await self._adopt_login(shell)
            async with deadline(self._site.timeout):
                await self._run_prelude(shell)
            return await shell.interact(script, source, sink)

    async def _adopt_login(self, shell: Shell) -> None:
        """A failed login does not stop the command, since the scheduler may work without it."""
        seconds = max(_LEAST_LOGIN_S, int(self._site.timeout / 2))
        problem = (
            f"the login shell exited in its start-up files, or took more than {seconds} s, so jobs lack "
            "a login's environment; check that `echo env | $SHELL -l` works there, or raise its `timeout`"
        )
        async with deadline(2 * seconds + self._site.timeout):  # The shell may try twice.
            worked = await shell.adopt_login(seconds)
        if not worked and not self._login_problem:
            log.warning("%s: %s", self._site.name, problem)
        self._login_problem = None if worked else problem
        self._login_retry_at = math.inf if worked else time.monotonic() + _LOGIN_RETRY_S

    async def _run_prelude(self, shell: Shell) -> None:
        """A failed prelude does not stop the command, since the scheduler may work all the same."""
        if not self._site.prelude:
            return
        ended = await shell.run_prelude(self._site.prelude)
        problem = f"the site's `prelude` failed with status {ended.status}: {ended.stdout}".rstrip(": ")
        if ended.status and problem != self._prelude_problem:
            log.warning("%s: %s", self._site.name, problem)
        self._prelude_problem = problem if ended.status else None


async def _sum_profiles(shell: Shell) -> str:
    return (await shell.run("broker_sum_profiles", watched=True)).stdout
