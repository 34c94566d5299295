"""Gathers the records that staging keeps for one user at the gateway."""

import os
import time
from collections.abc import Callable
from functools import cached_property

from broker.staging.inputs.scan import Scanner
from broker.staging.store.bases import Bases
from broker.staging.store.database import Database
from broker.staging.store.digests import Digests
from broker.staging.store.site_packs import SitePackIndex
from broker.staging.store.snapshots import ChangedInputs, SnapshotStore
from broker.staging.store.write_log import WriteLog

LEAST_LOG_S = 7 * 86400  # Jobs that are under way together must find each other's writes.
URL_BUFFER = "depot"
_BESIDE_STATE = ("broker.sock", "broker.log", "luggage")


class UserStore:
    """`state` is the directory of broker's state, and `name` that of the store under it."""

    def __init__(self, state: str, name: str) -> None:
        self.database = database = Database(f"{state}/{name}")
        self.digests = Digests(database)
        self.snapshots = SnapshotStore(database)
        self.changes = ChangedInputs(database)
        self.bases = Bases(database)
        self.site_packs = SitePackIndex(database)
        self.writes = WriteLog(database)
        self._state = state

    @cached_property
    def url_buffer(self) -> str:
        return f"{os.path.realpath(self._state)}/{URL_BUFFER}"

    def scanner(
        self, on_files: Callable[[int], None] = lambda _: None, *, keeps_links: bool = True
    ) -> Scanner:
        state = os.path.realpath(self._state)
        beside = (os.path.join(os.path.dirname(state), name) for name in _BESIDE_STATE)
        return Scanner(self.writes, {state, *beside}, on_files, keeps_links=keeps_links)

    def prune(self, keep_failed_s: float) -> None:
        """Delete old records that are no longer needed."""
        if self.database.exists:
            now = time.time()
            self.digests.prune()
            self.bases.prune(now - keep_failed_s)
            self.writes.prune(now - max(keep_failed_s, LEAST_LOG_S), self.snapshots.oldest_write_needed())
            self.database.shrink()
