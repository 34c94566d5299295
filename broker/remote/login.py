"""One account at one site: a long-lived connection, its health, and the calls made over it."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable

from broker.model.errors import BrokerError
from broker.model.native import Reply
from broker.model.sites import SiteSettings
from broker.model.states import Health
from broker.model.units import format_duration
from broker.remote.command_runner import CommandRunner, HostFacts
from broker.remote.reconnect import ReconnectPolicy
from broker.remote.shell import Sink, Source
from broker.remote.shell_pool import ShellPool
from broker.remote.spool_location import locate_spool
from broker.remote.transports.base import CredentialsError, HostKeyError, LoginError, Prompter
from broker.remote.transports.connect import connect_to_host
from broker.remote.transports.login_files import FileWatch, LoginFiles, local_time
from broker.tasks import SupervisedTasks, describe_failure, log_failure

__all__ = ["HostFacts", "Login", "LoginError", "Prompter"]

log = logging.getLogger(__name__)

_FILE_CHECK_S = 1
_EXPIRY_CHECK_S = 60
_EXPIRY_WARNING_S = 3600


class Login:
    """Calls raise LoginError at once unless `health` is UP.

    A script runs in a subshell, in the home directory, with `library` loaded. Its stderr loses its final
    newlines. What it leaves in the background must have its output redirected. A script that passes the
    site's `timeout` is killed with its children; one whose caller or connection goes away runs on.
    """

    def __init__(
        self,
        site: SiteSettings,
        *,
        state_dir: str,
        library: str,
        on_change: Callable[[], None],
        on_connect: Callable[[bool], None],
    ) -> None:
        self.health = Health.CONNECTING
        self.reason: str | None = None
        self.host: str | None = None  # This is the login node in use, or None for this machine.
        self.facts: HostFacts | None = None
        self.credentials_expire_at: float | None = None
        self._site = site
        self._state_dir = state_dir
        self._library = library
        self._on_change = on_change
        self._on_connect = on_connect
        self._hosts: deque[str | None] = deque(site.host or [None])
        self._reconnect = ReconnectPolicy(site.max_connects_per_hour, len(self._hosts))
        self._files: LoginFiles
        self._remedies: list[FileWatch] = []  # A change of these files is worth another try.
        self._announced_expiry: float | None = None
        self._runner: CommandRunner | None = None
        self._connecting = asyncio.Lock()
        self._changed = asyncio.Event()
        self._tasks, self._closings = SupervisedTasks(site.name), SupervisedTasks(site.name)
        self._closed = False

    @property
    def prelude_problem(self) -> str | None:
        """Say how the login shell or the prelude failed, if they did when they last ran."""
        return self._runner.prelude_problem if self._runner else None

    def start(self) -> None:
        """Keep connected in the background until `close`."""
        self._tasks.keep_running(self._keep_connected)

    async def connect(self, prompter: Prompter | None = None) -> None:
        """Try each host once, now. A person asked for this, so neither back-off nor budget delays it."""
        async with self._connecting:
            if self.health is not Health.UP:
                await self._try_hosts(prompter, within_budget=False)
            else:
                await self._locate_spool_again()

    async def run(self, script: str, *, scheduler: bool = False) -> Reply:
        """A scheduler call gets a login's environment and the prelude's, and holds up no other kind."""
        runner = self._connected()
        return await (runner.run_scheduler(script) if scheduler else runner.run(script))

    async def upload(self, script: str, chunks: AsyncIterator[bytes]) -> Reply:
        """`chunks` are the script's stdin. A broken upload looks like a short one, so mark its end."""
        return await self._connected().upload(script, chunks)

    async def download(self, script: str, sink: Sink) -> Reply:
        """The script's stdout goes to `sink`, once. The script may be started twice, so it must only read."""
        return await self._connected().download(script, sink)

    async def interact(self, script: str, source: Source, sink: Sink) -> Reply:
        """The script gets a scheduler call's environment and a session of its own, and has no deadline."""
        return await self._connected().interact(script, source, sink)

    async def close(self) -> None:
        self._closed = True
        await self._tasks.stop()
        self._disconnect()
        self.health, self.reason = Health.DOWN, "the login is closed"
        await self._closings.join()

    def _connected(self) -> CommandRunner:
        if not self._runner:
            raise LoginError(f"{self._site.name} is not connected: {self.reason or 'still connecting'}")
        return self._runner

    async def _keep_connected(self) -> None:
        while True:
            self._changed.clear()
            if self.health is Health.UP:
                await self._check_expiry()
                if await self._pause(_EXPIRY_CHECK_S):
                    with contextlib.suppress(LoginError):
                        async with self._connecting:
                            await self._locate_spool_again()
            elif await self._needs_user():
                await self._pause(_FILE_CHECK_S)
            elif await self._pause(self._delay()):
                async with self._connecting:
                    if not self._runner and not await self._needs_user():
                        with contextlib.suppress(LoginError):
                            await self._try_hosts(None, within_budget=True)

    async def _locate_spool_again(self) -> None:
        """The spool's path may have named a missing variable, which may have been set since."""
        if self.facts and self.facts.spool_problem:
            self.facts = await locate_spool(self._site, self._connected(), self.facts, self._state_dir)

    async def _needs_user(self) -> bool:
        if self.health is not Health.NEEDS_LOGIN:
            return False
        return not await asyncio.to_thread(lambda: any(watch.changed() for watch in self._remedies))

    def _delay(self) -> float:
        saving = self._reconnect.budget_delay(time.monotonic())
        if saving and "max_connects_per_hour" not in (self.reason or ""):
            note = f"next try in {format_duration(saving)}, to keep within max_connects_per_hour"
            self._report(self.health, f"{self.reason}; {note}")
        return max(saving, self._reconnect.back_off())

    async def _pause(self, seconds: float) -> bool:
        """Return False if a change of health has cut the pause short."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        return not self._changed.is_set()

    async def _try_hosts(self, prompter: Prompter | None, within_budget: bool) -> None:
        await self._closings.join()  # An ssh master that is still ending must not be adopted.
        self._files = await asyncio.to_thread(LoginFiles, self._site)
        failures: list[LoginError] = []
        for _ in range(len(self._hosts)):
            if failures and within_budget and not self._reconnect.allows(time.monotonic()):
                break
            try:
                return await self._try_host(self._hosts[0], prompter)
            except Exception as error:  # A bug must show as the site's reason too, or jobs wait unexplained.
                if not isinstance(error, BrokerError):
                    log_failure(self._site.name, error)
                self._on_connect(False)
                failures.append(
                    error if isinstance(error, LoginError) else LoginError(describe_failure(error))
                )
                if isinstance(error, CredentialsError):
                    break  # The other nodes would count the failure against the same account.
                self._hosts.rotate(-1)
        self.credentials_expire_at = await asyncio.to_thread(self._files.expire_at)
        raise self._give_up(failures)

    async def _try_host(self, host: str | None, prompter: Prompter | None) -> None:
        if host:
            self._reconnect.note_try(time.monotonic())
        connection = await connect_to_host(self._site, host, self._files, prompter, self._state_dir)
        pool = ShellPool(connection, self._library, self._site.timeout, lambda cause: self._lost(pool, cause))
        runner = CommandRunner(self._site, pool)
        try:
            self.facts = await locate_spool(self._site, runner, await runner.survey(), self._state_dir)
            await self._check_expiry()
            if self._closed or pool.lost:
                raise LoginError("the connection has ended")
        except BaseException as error:
            await pool.close()
            if isinstance(error, LoginError):
                raise LoginError(f"{host or 'this machine'}: {error}") from None
            raise
        self._runner, self.host = runner, host
        self._reconnect.note_round(connected=True)
        self._on_connect(True)
        self._report(Health.UP, None)

    def _give_up(self, failures: list[LoginError]) -> LoginError:
        self._reconnect.note_round(connected=False)
        reason = "; ".join(sorted(map(str, failures)))
        self._remedies = []
        if isinstance(failures[-1], CredentialsError):
            self._remedies = [self._files.identity_files]
        elif sum(isinstance(failure, HostKeyError) for failure in failures) == len(self._hosts):
            self._remedies = [self._files.host_key_files]
        self._report(Health.NEEDS_LOGIN if self._remedies else Health.DOWN, reason)
        return LoginError(reason)

    def _lost(self, pool: ShellPool, cause: str) -> None:
        if self._runner and self._runner.pool is pool:
            reason = f"lost the connection to {self.host or 'this machine'}: {cause}"
            self._disconnect()
            self._report(Health.DOWN, reason)

    def _disconnect(self) -> None:
        if self._runner:
            self._closings.start(self._runner.pool.close())
        self._runner = self.host = None

    async def _check_expiry(self) -> None:
        end = self.credentials_expire_at = await asyncio.to_thread(self._files.expire_at)
        if end is not None and end != self._announced_expiry and end - time.time() < _EXPIRY_WARNING_S:
            self._announced_expiry = end
            advice = "the open connection lasts, but the next needs a renewed one"
            log.warning("%s: the SSH certificate expires at %s; %s", self._site.name, local_time(end), advice)

    def _report(self, health: Health, reason: str | None) -> None:
        if (health, reason) != (self.health, self.reason) and not self._closed:
            self.health, self.reason = health, reason
            log.info("%s is %s%s", self._site.name, health, f": {reason}" if reason else "")
            self._changed.set()
            self._on_change()
