"""Reads and changes this installation's directory at one site, through the functions in `scripts/`."""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from broker.model.actions import AttemptSpec, ResultRequest
from broker.model.errors import UnavailableError
from broker.model.evidence import AttemptStatus, Marker, Place
from broker.model.native import Reply
from broker.model.records import Allocation, Role
from broker.model.spool import FORMAT, KEPT, directory_name, kept_since
from broker.remote.jobscript import locate_log
from broker.remote.login import Login, LoginError
from broker.remote.outputs import send_command
from broker.remote.shell import Sink
from broker.remote.spool_location import from_home
from broker.remote.spool_report import parse_report

_NO_RECEIPT = 254
_DF = re.compile(r"\s(\d+)\s+\d+\s+(-?\d+)\s+\d+%\s")
_REMARK = re.compile(r"^(lagging|vanished|failed) (\S+)$", re.MULTILINE)
_PACK = re.compile(r"^-\S+ +\d+ +\d+ +\d+ +(\d{1,18}) .* ([\w-]+)$", re.MULTILINE | re.ASCII)
_CREDENTIAL = re.compile(r"^(\w+)/credentials/([0-9a-f]{16})\b", re.MULTILINE)


# The scripts are read on import, so that no upload reads a file on the event loop.
_SCRIPTS = {each.name: each.read_text() for each in Path(__file__).with_name("scripts").glob("*.sh")}


def script(name: str) -> str:
    return _SCRIPTS[name]


def library() -> str:
    """Return the shell functions that every shell of a login must load."""
    names = ("common.sh", "spool.sh", "results.sh", "cache.sh", "data.sh", "environments.sh")
    return "".join(map(script, names))


class DiskFullError(UnavailableError):
    pass


def is_disk_full(complaint: str) -> bool:
    return bool(re.search("No space left|quota exceeded|wrote only", complaint, re.IGNORECASE))


class CredentialCopy(NamedTuple):
    """One credential file at a site, which all the attempts of an upload share."""

    token: str
    name: str

    def __str__(self) -> str:
        return f"{self.token}/credentials/{self.name}"


class SendReport(NamedTuple):
    """The attempts whose results were not all visible yet, and those whose directories are gone."""

    lagging: list[Place]
    vanished: list[Place]


class DiskSpace(NamedTuple):
    size: int
    free: int


class Spool:
    def __init__(self, login: Login, site: str, root: str, installation: str) -> None:
        self._login, self._site, self._root = login, site, root
        self._name = directory_name(installation, site)

    @property
    def path(self) -> str:
        if not (facts := self._login.facts):
            raise LoginError(f"{self._site} is not connected")
        if facts.spool_problem:
            raise UnavailableError(facts.spool_problem)
        return str(from_home(facts.home, facts.spool or self._root) / self._name)

    async def space(self) -> DiskSpace | None:
        """Return the size of the spool's disk, even before the spool exists. Quotas do not show."""
        climb = f'at={quote(self.path)}; while [ ! -d "$at/" ]; do at=${{at%/*}}; done'
        found = _DF.search((await self._login.run(f'{climb}; df -Pk "$at/"')).stdout)
        return DiskSpace(*(max(int(blocks), 0) * 1024 for blocks in found.groups())) if found else None

    async def create(self) -> None:
        await self._run("true")

    async def try_writing(self) -> None:
        await self._run(
            f"echo probe >probe && printf 'probe\\0' | spool_send {FORMAT} >/dev/null && rm probe"
        )

    async def receive(self, allocation: Allocation, archive: AsyncIterator[bytes], on_arrival: str) -> None:
        """`on_arrival` runs in the spool before the tickets appear."""
        ticket = "held" if allocation.role is Role.RACING else "ready"
        command = f"spool_receive {allocation.token} {allocation.tasks} {ticket}"
        script = self._inside(f"on_arrival={quote(on_arrival)}; {command}")
        self._checked(await self._login.upload(script, archive))

    async def cached(self) -> dict[str, int | None]:
        """Return the packs' sizes, the most recently used first. A modified pack has the size None."""
        listing = self._checked(await self._login.run(f"cache_list {quote(self.path)}")).stdout
        damaged = set(re.findall(r"^damaged (\S+)$", listing, re.MULTILINE))
        return {name: None if name in damaged else int(size) for size, name in _PACK.findall(listing)}

    async def receive_pack(self, name: str, size: int, chunks: AsyncIterator[bytes]) -> None:
        self._checked(await self._login.upload(self._inside(f"cache_receive {quote(name)} {size}"), chunks))

    async def remove_cached(self, names: Iterable[str]) -> None:
        await self._run_if_made(f"cache_remove {' '.join(map(quote, names))}")

    async def keep(self, directories: Iterable[tuple[Place, str]]) -> None:
        calls = (f"spool_keep {_directory(place)} {quote(name)}" for place, name in directories)
        await self._run_if_made(" && ".join(calls))

    async def kept(self) -> list[str]:
        names = (await self._run_if_made("spool_kept")).split()
        return [name for name in names if kept_since(name) is not None]

    async def kept_size(self, names: Iterable[str]) -> int:
        listing = await self._run_if_made(f"spool_sizes {' '.join(f'{KEPT}/{name}' for name in names)}")
        return 1024 * sum(map(int, re.findall(r"^\d{1,15}(?=\s)", listing, re.MULTILINE)))

    async def remove_kept(self, names: Iterable[str]) -> None:
        await self._run_if_made(f"spool_remove {' '.join(f'{KEPT}/{name}' for name in names)}")

    async def credentials(self) -> list[CredentialCopy]:
        listing = await self._run("printf '%s\\n' */credentials/*")
        return [CredentialCopy(*found) for found in _CREDENTIAL.findall(listing)]

    async def write_credential(self, copy: CredentialCopy, content: bytes) -> None:
        """A job sees either the old content or the new, and a removed upload is not created again."""

        async def chunks() -> AsyncIterator[bytes]:
            yield content

        directory, new = f"{copy.token}/credentials", f"{copy}.new"
        command = (
            f"umask 077 && {{ [ -d {directory} ] || mkdir {directory}; }} && cat >{new} && "
            f"[ $(($(wc -c <{new}))) = {len(content)} ] && chmod 600 {new} && mv -f {new} {copy}"
        )
        self._checked(await self._login.upload(self._inside(command), chunks()))

    async def remove_credentials(self, copies: Iterable[CredentialCopy]) -> None:
        await self._run("rm -f " + " ".join(f"{copy} {copy}.new" for copy in copies))

    async def offer_to_pool(self, token: str, pool: str) -> None:
        await self._run(f"true >{token}/pool.{pool}")

    async def choose(self, places: Iterable[Place]) -> None:
        await self._run(" && ".join(f"spool_choose {_directory(place)}" for place in places))

    async def submit(self, token: str, attempt: int, command: str) -> Reply:
        script = self._inside(f"spool_submit {token} {attempt} {quote(command)}")
        return await self._login.run(script, scheduler=True)

    async def receipt(self, token: str, attempt: int) -> Reply | None:
        reply = await self._login.run(self._inside(f"spool_receipt {token} {attempt}", otherwise=_NO_RECEIPT))
        return None if reply.status == _NO_RECEIPT else reply

    async def inbox(self) -> tuple[AttemptStatus, ...]:
        return parse_report(await self._run("spool_inbox"))

    async def report(self, places: Iterable[Place]) -> tuple[AttemptStatus, ...]:
        return parse_report(await self._run(f"spool_report {' '.join(map(_directory, places))}"))

    async def recall(self, names: Iterable[tuple[Place, str]]) -> tuple[AttemptStatus, ...]:
        pairs = " ".join(f"{_directory(place)} {name}" for place, name in names)
        return parse_report(await self._run(f"spool_recall {pairs}"))

    async def mark(self, markers: Iterable[tuple[Place, Marker]]) -> None:
        await self._run(" && ".join(f"spool_mark {_directory(place)} {marker}" for place, marker in markers))

    async def send(self, requests: Sequence[ResultRequest], sink: Sink) -> SendReport:
        """Stream the logs and outputs of these attempts as tar archives."""
        reply = await self._login.download(self._inside(send_command(requests)), sink)
        remarks = set(_REMARK.findall(reply.stderr))
        if reply.status or any(kind == "failed" for kind, _ in remarks):  # The usual cause is a file mode.
            directories = " ".join(each.directory for each in requests)
            await self._login.run(self._inside(f"spool_make_readable {directories}"))
            self._checked(Reply(reply.status or 1, "", reply.stderr))
        return SendReport(
            lagging=[each.place for each in requests if ("lagging", each.directory) in remarks],
            vanished=[each.place for each in requests if ("vanished", each.directory) in remarks],
        )

    async def sweep(self, tokens: Iterable[str], places: Iterable[Place]) -> set[str]:
        """Remove the uploads and attempts that no job still uses. Return what could not be removed."""
        paths = [*tokens, *map(_directory, places)]
        return set((await self._run_if_made(f"spool_sweep {' '.join(paths)}")).split())

    async def remove(self, tokens: Iterable[str]) -> None:
        await self._run_if_made(f"spool_remove {' '.join(tokens)}")

    async def tokens(self, idle_days: int = 0) -> set[str]:
        """Return the uploads in which nothing has changed for `idle_days`."""
        listed = await self._run_if_made(f"spool_uploads {idle_days}")
        return set(re.findall(r"^b[a-z0-9]{13}$", listed, re.MULTILINE))

    async def revoke_tickets(self, tokens: Iterable[str]) -> None:
        await self._run(f"spool_revoke_tickets {' '.join(tokens)}")

    async def read_log(self, attempt: AttemptSpec, log: str, offset: int, size: int) -> bytes:
        """Return a piece of a log, which is empty until it exists. A negative offset counts from the end."""
        piece = bytearray()

        async def sink(data: bytes) -> None:
            piece.extend(data)

        tail = f'tail -c {offset + 1 if offset >= 0 else offset:+} <"$broker_path" | head -c {size}'
        command = f'{locate_log(attempt, log)} && [ -f "$broker_path" ] && {tail}; true'
        self._checked(await self._login.download(self._inside(command), sink))
        return bytes(piece)

    def _inside(self, command: str, otherwise: int = 1) -> str:
        return f"spool_open {quote(self.path)} {FORMAT} || exit {otherwise}\n{command}"

    async def _run(self, command: str) -> str:
        return self._checked(await self._login.run(self._inside(command))).stdout

    async def _run_if_made(self, command: str) -> str:
        """Run the command only if the spool exists, so that a clean-up does not create one."""
        reply = await self._login.run(f"[ -d {quote(self.path)} ] || exit 0\n{self._inside(command)}")
        return self._checked(reply).stdout

    def _checked(self, reply: Reply) -> Reply:
        if not reply.status:
            return reply
        said = "; ".join(_REMARK.sub("", reply.stderr).strip().splitlines()[:3]) or f"status {reply.status}"
        full = is_disk_full(reply.stderr)
        fix = "its disk is full; free some space, or move the `spool`" if full else "check the site's `spool`"
        raise (DiskFullError if full else UnavailableError)(f"{self._site}:{self.path}: {fix} ({said})")


def _directory(place: Place) -> str:
    return f"{place.token}/{place.slot}"
