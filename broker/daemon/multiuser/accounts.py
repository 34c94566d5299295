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

from broker.config.tables import Service
from broker.daemon.identity import caller_of
from broker.daemon.multiuser import spawner
from broker.model.callers import Caller, account_name, later_owner
from broker.model.errors import ForbiddenError, InvalidError, NotFoundError, UnavailableError
from broker.model.users import Suspension
from broker.staging.threads import in_thread
from broker.store import accounts
from broker.store.store import Store

SPAWNER_TIMEOUT_S = 30
_NO_UID = -1  # This marks a name whose account had gone before its uid was recorded.


class Accounts:
    def __init__(self, store: Store, spawner: socket.socket) -> None:
        self.barred: dict[str, str] = {}  # Each barred owner maps to the cause.
        self.suspended: dict[str, Suspension] = {}  # Those who were removed are barred too.
        self.entries: dict[str, pwd.struct_passwd | None] = {}  # The event loop must not look them up.
        self.looked_up: set[str] = set()
        self._store, self._spawner = store, spawner
        self._uids: dict[str, int] = {}
        self._asking = asyncio.Lock()

    async def load(self) -> None:
        """Owners that were stored without a uid get the one that their name has now."""
        self._uids = await self._store.read(accounts.every)
        self.suspended = await self._store.read(accounts.suspended)
        owners = await self._store.read(accounts.owners)
        if names := set(map(account_name, owners)) - self._uids.keys():
            uids = await in_thread(lambda: {name: _uid_of(name) for name in names})
            self._uids |= await self._store.write(accounts.add, uids)
        self.entries |= await in_thread(lambda: {owner: self.entry_of(owner) for owner in owners})

    async def identify(self, account: int | str, service: Service) -> Caller:
        """Return the caller under their name as an owner of jobs. A barred user is refused."""
        caller = await in_thread(caller_of, account, service)
        if caller.uid in (0, os.geteuid()):
            if caller.name not in self.entries:
                self.entries[caller.name] = await in_thread(pwd.getpwuid, caller.uid)
            return caller
        caller = replace(caller, name=await self._owner_of(caller.name, caller.uid))
        if caller.name not in self.looked_up or caller.name in self.barred:
            await self.look_up(caller.name, service)
        if cause := self.barred.get(caller.name):
            raise ForbiddenError(f"{cause}; ask an administrator of this machine")
        return caller

    async def _owner_of(self, name: str, uid: int) -> str:
        if name not in self._uids:
            self._uids |= await self._store.write(accounts.add, {name: uid})
        return name if self._uids[name] == uid else later_owner(name, uid)

    async def check_owner(self, owner: str, *, may_be_gone: bool) -> None:
        """Refuse a name that an administrator gave, unless it is that of a user, even one who never came."""
        name = account_name(owner)
        uid = await in_thread(_uid_of, name)
        if uid != _NO_UID and (not spawner.is_person(uid) or uid == os.geteuid()):
            raise InvalidError(f"{name} is a system account, and can have no jobs")
        present = None if uid == _NO_UID else await self._owner_of(name, uid)
        if owner == present:
            self.entries[owner] = await in_thread(self.entry_of, owner)
        elif not (may_be_gone and owner in self.entries):
            advice = f"the present account is called {present}" if present else "see `broker user ls`"
            raise NotFoundError(f"this machine has no user {owner!r:.100}; {advice}")

    async def set_suspension(self, owner: str, suspension: Suspension | None) -> None:
        await self._store.write(accounts.put_suspension, owner, suspension)
        if suspension:
            self.suspended[owner] = suspension
        else:
            self.suspended.pop(owner, None)

    def obstacle(self, owner: str) -> str | None:
        """Say why none of the owner's jobs may start."""
        suspension = self.suspended.get(owner)
        return self.barred.get(owner) or (f"the account {owner} was {suspension}" if suspension else None)

    def entry_of(self, owner: str) -> pwd.struct_passwd | None:
        """Return None if the owner's account is gone, whoever has its name or its uid now."""
        with suppress(KeyError):
            entry = pwd.getpwnam(name := account_name(owner))
            is_first = self._uids.get(name, entry.pw_uid) == entry.pw_uid
            if owner == (name if is_first else later_owner(name, entry.pw_uid)):
                return entry
        return None

    async def look_up(self, owner: str, service: Service) -> Caller | None:
        """Return the owner with the groups that they have now, or None if they are barred."""
        caller, state = None, "is gone"
        entry = self.entries[owner] = await in_thread(self.entry_of, owner)
        if entry:
            with suppress(ForbiddenError):
                caller = replace(await in_thread(caller_of, entry.pw_uid, service), name=owner)
                state = await self._ask_spawner(entry.pw_uid)
        if (suspension := self.suspended.get(owner)) and suspension.state == "removed":
            state = f"was {suspension}"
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
                async with self._asking, asyncio.timeout(SPAWNER_TIMEOUT_S):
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
    except (KeyError, ValueError):
        return _NO_UID
