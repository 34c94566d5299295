"""Keep the credentials at a site equal to their files, for just as long as a job there can use them.

Nothing about them is stored: a new daemon lists what the spool holds, and writes each once more.
"""

import asyncio
import hashlib
import logging
import os
from collections.abc import Callable, Collection

from msgspec.structs import replace

from broker.model.actions import Upload
from broker.model.errors import BrokerError, InvalidError
from broker.model.spec import Credential, JobSpec
from broker.model.validation import validate
from broker.remote.jobscript import name_at_site
from broker.remote.login import LoginError
from broker.remote.spool import CredentialCopy, Spool
from broker.staging.credentials import read_credential, usual_variable
from broker.staging.executor import UserExecutor
from broker.staging.inputs.paths import InputError
from broker.tasks import SupervisedTasks

log = logging.getLogger(__name__)

ROUND_S = 2


async def with_checked_credentials(spec: JobSpec, executor: UserExecutor) -> JobSpec:
    """Read each credential once, and give it its absolute path and a variable."""
    checked = []
    for each in spec.credentials:
        usual = await executor.in_thread(usual_variable, path := os.path.join(spec.directory, each.path))
        checked.append(Credential(path, each.variable or usual))
    if checked:
        validate(spec := replace(spec, credentials=tuple(checked)))
    return spec


class CredentialSync:
    """`uploads` gives the tokens at the site. `in_use` gives, for some of them, each credential that an
    unfinished attempt needs, with its owner and path."""

    def __init__(
        self,
        spool: Spool,
        site: str,
        executor_of: Callable[[str], UserExecutor],
        uploads: Callable[[], Collection[str]],
        in_use: Callable[[set[str]], dict[CredentialCopy, tuple[str, str]]],
    ) -> None:
        self._spool, self._site, self._executor_of = spool, site, executor_of
        self._uploads, self._in_use = uploads, in_use
        self._digests: dict[
            CredentialCopy, bytes | None
        ] = {}  # None stands for a copy whose content is unknown.
        self._has_listed = False
        self._complaints: set[str] = set()
        self._writing = asyncio.Lock()
        self._keeping: asyncio.Task[None] | None = None

    async def stage(self, action: Upload) -> None:
        """Write an upload's credentials. This must come before anything can start its jobs."""
        for path in {each.path for attempt in action.attempts for each in attempt.spec.credentials}:
            try:
                content = await self._read(action.allocation.shape.owner, path)
            except InvalidError as error:
                users = (p for p in action.attempts if any(each.path == path for each in p.spec.credentials))
                raise InputError({attempt.place.slot: str(error) for attempt in users}) from None
            async with self._writing:
                await self._write(CredentialCopy(action.allocation.token, name_at_site(path)), content)

    def keep_current(self, tasks: SupervisedTasks) -> None:
        """Call this whenever the site is up and may have attempts."""
        if (self._digests or not self._has_listed) and (not self._keeping or self._keeping.done()):
            self._keeping = tasks.keep_running(self._keep)

    async def _keep(self) -> None:
        while self._digests or not self._has_listed:
            try:
                await self._round()
            except LoginError:
                pass  # The site's health reports this.
            except BrokerError as error:
                self._complain(error)
            await asyncio.sleep(ROUND_S)

    async def _round(self) -> None:
        async with self._writing:
            if not self._has_listed:
                if self._uploads():
                    held = await self._spool.credentials()
                    self._digests |= {copy: None for copy in held if copy.token in self._uploads()}
                self._has_listed = True
            wanted = self._in_use({copy.token for copy in self._digests})
            if spent := self._digests.keys() - wanted.keys():
                await self._spool.remove_credentials(spent)
                self._digests = {copy: self._digests[copy] for copy in self._digests.keys() - spent}
        for source in set(wanted.values()):
            try:
                content = await self._read(*source)
                for copy in (copy for copy, its in wanted.items() if its == source):
                    async with self._writing:
                        if copy in self._digests:
                            await self._write(copy, content)
            except BrokerError as error:  # A credential may be unreadable while it is being renewed.
                self._complain(error)

    async def _read(self, owner: str, path: str) -> bytes:
        return await self._executor_of(owner).in_thread(read_credential, path)

    async def _write(self, copy: CredentialCopy, content: bytes) -> None:
        if self._digests.get(copy) != (digest := hashlib.sha256(content).digest()):
            self._digests[copy] = None
            await self._spool.write_credential(copy, content)
            self._digests[copy] = digest
            self._complaints.clear()

    def _complain(self, error: BrokerError) -> None:
        if str(error) not in self._complaints:
            self._complaints.add(str(error))
            log.warning("%s: a credential there stays as it was: %s", self._site, error)
