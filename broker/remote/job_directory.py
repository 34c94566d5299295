"""Reads the directory of one attempt at its site, while the job runs or after it has ended."""

import posixpath
import re
import stat
from datetime import UTC, datetime
from importlib.resources import files
from shlex import join, quote
from typing import Literal

from broker.model.errors import ForbiddenError, InvalidError, NotFoundError, UnavailableError
from broker.model.ids import JobId
from broker.model.job_files import JobFile
from broker.model.native import Reply
from broker.model.records import Attempt
from broker.model.spec import JobSpec, Workplace
from broker.model.spool import KEPT, kept_name, output_root
from broker.model.validation import leaves_directory
from broker.remote.login import Login
from broker.remote.outputs import named_words
from broker.remote.shell import Collector, Sink
from broker.remote.spool import Spool
from broker.remote.spool_location import from_home
from broker.remote.transports.base import output_tail

_FUNCTIONS = files("broker.remote").joinpath("job_directory.sh").read_text()
_NO_DIRECTORY, _NO_FILE, _OUTSIDE, _NOT_REGULAR, _UNREADABLE = range(70, 75)
_ENTRY = re.compile(r"([0-9a-f]{1,8}) (\d{1,19}) (-?\d{1,10}) \./([^/]*)/\n")
_KINDS: dict[int, Literal["file", "directory", "link"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "link",
}
# A running job changes its files, so tar and find say these things of a sound copy too.
_EXPECTED = re.compile(r"changed as we read|removed before|No such file|previous errors|^xargs:")


class NoDirectoryError(NotFoundError):
    """The directory has not been made yet, or has been removed."""


def relative_path(path: str) -> str:
    if leaves_directory(path) or "\0" in path:
        raise InvalidError(f"{path!r} is not within the job's directory; give a relative path without `..`")
    return posixpath.normpath(path)


class JobDirectory:
    """If the directory `is_confined`, no link is followed out of it."""

    def __init__(
        self,
        login: Login,
        spool: Spool,
        owner: str,
        job: JobId,
        spec: JobSpec,
        attempt: Attempt,
        *,
        is_confined: bool,
    ) -> None:
        self.spec, self._login, self._job, self._is_confined = spec, login, job, is_confined
        place = "/".join(map(str, attempt.place))
        self.attempt_path = f"{spool.path}/{place}"
        if spec.workplace is Workplace.STAGED:
            kept = [f"{KEPT}/{kept_name(owner, job, attempt.place, attempt.ended_at or 0)}"] * attempt.kept
            # The sweep moves a kept directory at some moment, so its new place is tried last.
            self._base, self._places = spool.path, [f"{each}/{output_root(spec)}" for each in (place, *kept)]
        else:
            assert login.facts, "the spool has a path"
            self._base, self._places = str(from_home(login.facts.home, spec.workdir or spec.directory)), [""]
        self.path = posixpath.normpath(f"{self._base}/{self._places[0]}")

    async def entries(self, path: str) -> list[JobFile]:
        listing = self._checked(await self._login.run(self._script(path, "job_list")), path).stdout
        found = (
            JobFile(
                name,
                _KINDS.get(stat.S_IFMT(int(mode, 16)), "other"),
                int(size),
                datetime.fromtimestamp(int(time), UTC),
            )
            for mode, size, time, name in _ENTRY.findall(listing)
        )
        return sorted(found, key=lambda each: each.name)

    async def read(self, path: str, offset: int, size: int) -> tuple[int, bytes]:
        """Return a piece with its offset, which is 0 if the file has become shorter than `offset`."""
        output = Collector(2 * size)
        self._checked(
            await self._login.download(self._script(path, f"job_read {offset} {size}"), output), path
        )
        start, _, data = bytes(output.data).partition(b"\n")
        return 0 if start == b"0" else offset, data

    async def archive(self, sink: Sink) -> list[str]:
        """Stream what the job has written as tar archives. Return complaints about single files."""
        is_staged = self.spec.workplace is Workplace.STAGED
        words = "." if is_staged else named_words(self.spec.outputs or (), ".")
        command = f"export LC_ALL=C; job_archive {quote(self.attempt_path)} {words}"
        reply = await self._login.download(self._script(".", command), sink)
        if reply.status != 123:  # xargs gives this status when tar has complained.
            self._checked(reply, ".")
        return [line for line in reply.stderr.splitlines() if not _EXPECTED.search(line)]

    def _script(self, path: str, command: str) -> str:
        steps = [join(["job_enter", self._base, *self._places]), f"path={quote(f'./{path}')}"]
        return "\n".join([_FUNCTIONS, *steps, "job_confine" * self._is_confined, command])

    def _checked(self, reply: Reply, path: str) -> Reply:
        job = self._job
        if not reply.status:
            return reply
        errors = {
            _NO_DIRECTORY: NoDirectoryError(f"job {job} has no directory at its site now ({self.path})"),
            _NO_FILE: NotFoundError(f"job {job} has no file {path}; `broker ls {job}` lists its files"),
            _OUTSIDE: ForbiddenError(
                f"{path} leads out of the directory of job {job}, and a community account shows nothing else"
            ),
            _NOT_REGULAR: InvalidError(f"{path} of job {job} is not a plain file; see `broker ls {job}`"),
            _UNREADABLE: ForbiddenError(f"your account may not read {path} of job {job}; check its mode"),
        }
        said = output_tail(reply.stderr.encode()) or f"status {reply.status}"
        raise errors.get(reply.status, UnavailableError(f"the directory of job {job} cannot be read: {said}"))
