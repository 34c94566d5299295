"""One DRMAA 2 call: who makes it, and which jobs it may name."""

import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from broker.daemon.api.drmaa.base_call import BaseCall, Waiter
from broker.daemon.api.drmaa.fields import DrmaaCaller
from broker.daemon.api.drmaa.v2.infos import each_job, ref_to
from broker.drmaa import codec
from broker.drmaa.errors import DeniedByDrmsError, InvalidSessionError
from broker.drmaa.values import JobRef
from broker.model.errors import InvalidError
from broker.model.ids import JobId
from broker.store import drmaa, drmaa2, queries
from broker.store.drmaa2 import Session
from broker.store.queries import Found


class Call(BaseCall):
    """A job session is named by `session_name`. Without one, any of the owner's jobs may be named."""

    token_pattern = re.compile(r"[0-9A-Za-z]{32}")

    def argument(self, name: str, kind: Any) -> Any:
        return self.caller() if kind is DrmaaCaller else codec.read(kind, self.text, name)

    async def session(self) -> Session:
        return await self.daemon.store.read(self._session)

    async def waiter(self, timeout: float) -> Waiter:
        if timeout != -1 and not timeout >= 0:
            raise InvalidError(f"a timeout is a number of seconds, or DRMAA2_INFINITE_TIME, not {timeout:g}")
        handle = (await self.session()).id if self.session_name else self.token
        return Waiter(self.daemon, handle, None if timeout == -1 else self._began + timeout)

    async def find(self, texts: Sequence[str], *, arrays: bool = False) -> list[Found]:
        return await self.daemon.store.read(self._find, texts, arrays)

    async def members(self, texts: Sequence[str] | None = None) -> list[Found]:
        """Return the unreaped jobs of the session, or of these arrays, one by one."""
        return await self.daemon.store.read(self._members, texts)

    def ref(self, found: Found) -> JobRef:
        return ref_to(found.id, found.submission, self.session_name or None)

    def _session(self, connection: Connection) -> Session:
        if not (session := drmaa2.named(connection, self.stored_name)):
            raise InvalidSessionError(f"the session {self.session_name!r} has been destroyed; create another")
        return session

    def _find(self, connection: Connection, texts: Sequence[str], arrays: bool) -> list[Found]:
        session = self._session(connection) if self.session_name else None
        if outsider := next((text for text in texts if "/" in text), None):
            raise DeniedByDrmsError(
                f"job {outsider} was not submitted through broker; use the commands of its site's scheduler"
            )
        ids = queries.resolve(connection, [str(JobId.parse(text[:200])) for text in texts], self.user)
        reaped = drmaa2.reaped(connection, ids) if session else set()
        found = queries.find(connection, ids)
        for job, submission, _ in found:
            is_array = submission.spec.array is not None and job.member is None
            if is_array and not arrays:
                raise InvalidError(f"{job} is an array; name one of its jobs")
            if session and drmaa.session_of(submission) != session.id:
                raise InvalidError(f"job {job} is not of the session {self.session_name}; use its own")
            if not is_array and _is_among(job, reaped):
                raise InvalidError(f"job {job} has been reaped; see `broker show {job}`")
        return found

    def _members(self, connection: Connection, texts: Sequence[str] | None) -> list[Found]:
        if texts is None:
            found = queries.find(connection, drmaa.members(connection, self._session(connection).id))
        else:
            found = self._find(connection, texts, arrays=True)
        reaped = drmaa2.reaped(connection, [each.id for each in found])
        return [job for each in found for job in each_job(each) if not _is_among(job.id, reaped)]


def _is_among(job: JobId, reaped: set[JobId]) -> bool:
    return JobId(job.number, job.member or 0) in reaped
