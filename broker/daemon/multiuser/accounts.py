"""Which account of this machine each owner of jobs is, and whether that account may still use the service.

An owner is a name together with a uid. The first account to have a name owns its jobs as `ada`. A later one
with another uid owns its own as `ada~1007`, and so shares no job, login, session or directory with the first.
"""

import asyncio
import os
import pwd
import socket
from contextlib import closing, suppress

from msgspec.structs import replace

from broker.config.service import Service
from broker.daemon.api.identity import account_name, caller_of, later_owner
from broker.daemon.multiuser import spawner
from broker.model.callers import Caller
from broker.model.errors import ForbiddenError, UnavailableError
from broker.staging.threads import in_thread
from broker.store import accounts
from broker.store.store import Store

SPAWNER_PATIENCE_S = 30
_NO_UID = -1  # of a name whose account had gone before its uid was recorded


class Accounts:
    def __init__(self, store: Store, spawner: socket.socket) -> None:
        self.barred: dict[str, str] = {}  # by owner, with the cause
        self.looked_up: set[str] = set()
        self._store, self._spawner = store, spawner
        self._uids: dict[str, int] = {}
        self._asking = asyncio.Lock()

    async def load(self) -> None:
        """Owners that were stored without a uid get the one that their name has now."""
        self._uids = await self._store.read(accounts.every)
        if names := set(map(account_name, await self._store.read(accounts.owners))) - self._uids.keys():
            uids = await in_thread(lambda: {name: _uid_of(name) for name in names})
            self._uids |= await self._store.write(accounts.add, uids)

    async def identify(self, account: int | str, service: Service) -> Caller:
        """The caller under their name as an owner. One who is barred is refused."""
        caller = await in_thread(caller_of, account, service)
        if caller.uid in (0, os.geteuid()):
            return caller
        if caller.name not in self._uids:
            self._uids |= await self._store.write(accounts.add, {caller.name: caller.uid})
        if self._uids[caller.name] != caller.uid:
            caller = replace(caller, name=later_owner(caller.name, caller.uid))
        if caller.name not in self.looked_up or caller.name in self.barred:
            await self.look_up(caller.name, service)
        if cause := self.barred.get(caller.name):
            raise ForbiddenError(f"{cause}; ask an administrator of this machine")
        return caller

    def entry_of(self, owner: str) -> pwd.struct_passwd | None:
        """None if the account is gone, whoever has its name or its uid now."""
        with suppress(KeyError):
            entry = pwd.getpwnam(name := account_name(owner))
            is_first = self._uids.get(name, entry.pw_uid) == entry.pw_uid
            if owner == (name if is_first else later_owner(name, entry.pw_uid)):
                return entry
        return None

    async def look_up(self, owner: str, service: Service) -> Caller | None:
        """The owner with the groups that they have now. None if they are barred."""
        caller, state = None, "is gone"
        if entry := await in_thread(self.entry_of, owner):
            with suppress(ForbiddenError):
                caller = replace(await in_thread(caller_of, entry.pw_uid, service), name=owner)
                state = await self._ask_spawner(entry.pw_uid)
        self.looked_up.add(owner)
        if state:
            self.barred[owner] = f"the account {owner} {state}"
            return None
        self.barred.pop(owner, None)
        return caller

    async def _ask_spawner(self, uid: int) -> str:
        """Only root can read whether an account is locked or has expired."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        try:
            with closing(ours), theirs:
                async with self._asking, asyncio.timeout(SPAWNER_PATIENCE_S):
                    socket.send_fds(self._spawner, [b"%d" % uid], [theirs.fileno()])
                    theirs.close()
                    if answer := await asyncio.get_running_loop().sock_recv(ours, 64):
                        return "" if (state := answer.decode()) == spawner.USABLE else state
        except OSError:
            pass
        raise UnavailableError("the spawner does not answer; restart the service")


def _uid_of(name: str) -> int:
    try:
        return pwd.getpwnam(name).pw_uid
    except KeyError:
        return _NO_UID
