"""Works on the data sets at one site, through the functions of `data.sh`."""

import asyncio
import os
import posixpath
import re
import stat
from collections.abc import Callable, Sequence
from shlex import join, quote
from typing import NamedTuple

from broker.model.errors import InvalidError, UnavailableError
from broker.model.native import Reply
from broker.model.records import Copy
from broker.model.sites import COMMUNITY, SiteSettings
from broker.model.spool import DATA, owner_tag
from broker.model.states import CopyState
from broker.remote.login import Login, LoginError
from broker.remote.shell import Collector, OverflowingError
from broker.remote.spool import DiskFullError, Spool, is_disk_full
from broker.staging.data_sets.pieces import Item
from broker.staging.site_access import SiteUnsuitableError
from broker.staging.store.manifest import Kind
from broker.staging.threads import in_thread

_NO_SUCH_COMMAND = 127
_REPORT = re.compile(r"^(\d+) (.*)$", re.MULTILINE)
_MEASURE = re.compile(r"(\d+ \d+) (\d{1,18}) (\d{1,18})$")
_KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.DIRECTORY, stat.S_IFLNK: Kind.LINK}


class Measure(NamedTuple):
    fingerprint: str
    files: int
    size: int

    @classmethod
    def of(cls, reply: Reply) -> "Measure | None":
        found = None if reply.status else _MEASURE.search(reply.stdout)
        return cls(found[1], int(found[2]), int(found[3])) if found else None


class SiteData:
    def __init__(self, login: Login, spool: Spool, settings: Callable[[], SiteSettings]) -> None:
        self.login, self.spool, self.settings = login, spool, settings
        self.name, self.title = settings().name, settings().title
        # Copies use one stream of the login at a time, and leave the others to jobs' own files.
        self.stream = asyncio.Lock()

    @property
    def is_community(self) -> bool:
        return f"@{COMMUNITY}" in self.name

    def directory_of(self, owner: str) -> str:
        return f"{self.spool.path}/{DATA}/{owner_tag(owner)}"

    def path_for(self, owner: str, id: str, name: str) -> str:
        return f"{self.directory_of(owner)}/{id}/{name}"

    def absolute(self, path: str) -> str:
        if not self.login.facts:
            raise LoginError(f"{self.title} is not connected")
        return "/" + posixpath.normpath(posixpath.join(self.login.facts.home, path)).lstrip("/")

    async def each(self, commands: Sequence[Sequence[str]], prelude: str = "true") -> list[Reply]:
        """Run the commands for as long as they take. A reply has the start of what its command printed."""
        script = "\n".join([prelude, *(f"data_report {join(words)}" for words in commands)])
        output = Collector()
        self.checked(await self.login.download(f"data_patiently {quote(script)}", output))
        replies = [Reply(int(status), said.strip()) for status, said in _REPORT.findall(output.text)]
        if len(replies) != len(commands):
            raise UnavailableError(f"{self.title} gave an incomplete answer about its data sets")
        return replies

    async def call(self, *words: str) -> Reply:
        [reply] = await self.each([words])
        return self.checked(reply)

    def checked(self, reply: Reply) -> Reply:
        if not reply.status:
            return reply
        said = " ".join((reply.stderr or reply.stdout).split())[:400] or f"status {reply.status}"
        if reply.status == _NO_SUCH_COMMAND:
            raise SiteUnsuitableError(
                f"{self.title} lacks a command that data sets need ({said}); use another site"
            )
        raise (DiskFullError if is_disk_full(said) else UnavailableError)(f"{self.title} said: {said}")

    async def is_intact(self, copy: Copy) -> bool:
        [reply] = await self.each([("data_measure", copy.path, follow_option(copy))])
        return (measure := Measure.of(reply)) is not None and measure.fingerprint == copy.fingerprint

    async def adopt(self, path: str) -> tuple[Copy, Measure]:
        """Describe a file or directory of the user's own as a copy."""
        path = self.absolute(path)
        if f"{self.spool.path}/".startswith(f"{path.rstrip('/')}/"):
            raise InvalidError(f"{self.title}:{path} contains broker's spool; name a directory inside it")
        in_spool, measured = await self.each([("data_is_in_spool", path), ("data_measure", path, "-L")])
        if not in_spool.status:
            raise InvalidError(
                f"{self.title}:{path} is in a spool, which broker cleans up; move it out first"
            )
        if not (measure := Measure.of(measured)):
            said = _MEASURE.sub("", measured.stdout).strip()
            raise InvalidError(f"{self.title}:{path} cannot be read ({said}); check its path and its links")
        return Copy(path, CopyState.WHOLE, measure.fingerprint, is_adopted=True), measure

    async def items(self, path: str, follow: str = "-H") -> list[Item]:
        """List the files, directories and links by name. A path that does not exist has none."""
        output = Collector()
        try:
            self.checked(await self.login.download(f"data_list {quote(path)} {follow}", output))
            return await in_thread(_parse_listing, bytes(output.data), os.fsencode(path))
        except OverflowingError:
            raise InvalidError(f"{self.title}:{path} has too many files to copy; archive them") from None
        except ValueError:
            raise UnavailableError(f"the list of {self.title}:{path} is garbled") from None

    async def delete(self, id: str, copy: Copy) -> None:
        directory = posixpath.dirname(copy.path)
        assert not copy.is_adopted and posixpath.basename(directory) == id, "broker has made this copy"
        await self.call("data_delete", directory)

    async def ids(self, owner: str) -> set[str]:
        """Name the directories that the site has for this owner's data sets."""
        listing = await self.login.run(f"ls {quote(self.directory_of(owner))} 2>/dev/null")
        return set(re.findall(r"^\w[\w-]*$", listing.stdout, re.MULTILINE | re.ASCII))

    async def size_of(self, owner: str, ids: set[str]) -> int:
        replies = await self.each([("du", "-sk", f"{self.directory_of(owner)}/{each}") for each in ids])
        return 1024 * sum(int(found[0]) for each in replies if (found := re.match(r"\d{1,15}", each.stdout)))


def follow_option(copy: Copy) -> str:
    return "-L" if copy.is_adopted else "-H"


def _parse_listing(data: bytes, top: bytes) -> list[Item]:
    items, fields = [], iter(data.split(b"\0")[:-1])
    while paths := list(iter(lambda: next(fields, b""), b"")):
        for path, line in zip(paths, next(fields, b"").splitlines(), strict=True):
            mode, size, mtime = (int(*each) for each in zip(line.split(), (16, 10, 10), strict=True))
            if not (path + b"/").startswith(top + b"/") or b".." in path[len(top) :].split(b"/"):
                raise ValueError
            if (kind := _KINDS.get(stat.S_IFMT(mode))) is not None:
                name, size = path[len(top) + 1 :], size * (kind is Kind.FILE)
                items.append(Item(name, kind, mode & 0o777, size, max(mtime, 0) * 10**9))
    return sorted(items, key=lambda item: item.name)
