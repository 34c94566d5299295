"""This installation's directory at one site. `scripts/spool.sh` is the other half."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath
from shlex import quote
from typing import Literal, NamedTuple

from broker.model.actions import Parcel, Pickup
from broker.model.errors import UnavailableError
from broker.model.evidence import Marker, Place, Sighting
from broker.model.native import Reply
from broker.model.records import Allocation, Role
from broker.model.spool import FORMAT, directory_name, output_root, returns_everything
from broker.remote.credentials import LISTING, Copy, listed, removing, writing
from broker.remote.jobscript import locate_log
from broker.remote.login import Login, LoginError
from broker.remote.quoting import output_words
from broker.remote.reports import parse_report

_NO_RECEIPT = 254
_DF = re.compile(r"\s(\d+)\s+\d+\s+(-?\d+)\s+\d+%\s")
_REMARK = re.compile(r"^(lagging|vanished) (\w+)/(\d+)$", re.MULTILINE)


@cache
def script(name: str) -> str:
    return (files("broker.remote") / "scripts" / name).read_text()


def library() -> str:
    """The functions that every login shell needs."""
    return script("common.sh") + script("spool.sh") + script("cache.sh")


class DiskFullError(UnavailableError):
    pass


class Sent(NamedTuple):
    """What the site had to say about an archive of results."""

    lagging: set[Place]
    vanished: set[Place]


class Space(NamedTuple):
    size: int
    free: int


class Spool:
    def __init__(self, login: Login, site: str, root: str, installation: str) -> None:
        self._login, self._site, self._root = login, site, root
        self._name = directory_name(installation, site)

    @property
    def path(self) -> str:
        if not self._login.facts:
            raise LoginError(f"{self._site} is not connected")
        root = "" if self._root == "~" else self._root.removeprefix("~/")
        return str(PurePosixPath(self._login.facts.home, root, self._name))

    async def space(self) -> Space | None:
        """Bytes on its disk, whether or not the spool has been made yet. Quotas do not show."""
        climb = f'at={quote(self.path)}; while [ ! -d "$at/" ]; do at=${{at%/*}}; done'
        found = _DF.search((await self._login.run(f'{climb}; df -Pk "$at/"')).stdout)
        return Space(*(max(int(blocks), 0) * 1024 for blocks in found.groups())) if found else None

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

    async def cached(self) -> list[str]:
        return self._checked(await self._login.run(f"cache_list {quote(self.path)}")).stdout.split()

    async def cache(self, command: Literal["check", "remove"], names: Iterable[str]) -> list[str]:
        return (await self._run(f"cache_{command} {' '.join(map(quote, names))}")).split()

    async def credentials(self) -> list[Copy]:
        return listed(await self._run(LISTING))

    async def write_credential(self, copy: Copy, content: bytes) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            yield content

        self._checked(await self._login.upload(self._inside(writing(copy, len(content))), chunks()))

    async def remove_credentials(self, copies: Iterable[Copy]) -> None:
        await self._run(removing(copies))

    async def offer_to_pool(self, token: str, pool: str) -> None:
        await self._run(f"true >{token}/pool.{pool}")

    async def choose(self, places: Iterable[Place]) -> None:
        await self._run(" && ".join(f"spool_choose {_directory(place)}" for place in places))

    async def submit(self, token: str, attempt: int, command: str) -> Reply:
        return await self._login.run(
            self._inside(f"spool_submit {token} {attempt} {quote(command)}"), scheduler=True
        )

    async def receipt(self, token: str, attempt: int) -> Reply | None:
        reply = await self._login.run(self._inside(f"spool_receipt {token} {attempt}", otherwise=_NO_RECEIPT))
        return None if reply.status == _NO_RECEIPT else reply

    async def inbox(self) -> tuple[Sighting, ...]:
        return parse_report(await self._run("spool_inbox"))

    async def report(self, places: Iterable[Place]) -> tuple[Sighting, ...]:
        return parse_report(await self._run(f"spool_report {' '.join(map(_directory, places))}"))

    async def recall(self, names: Iterable[tuple[Place, str]]) -> tuple[Sighting, ...]:
        calls = (f"spool_recall {_directory(place)} {name}" for place, name in names)
        return parse_report(await self._run("\n".join(calls)))

    async def mark(self, markers: Iterable[tuple[Place, Marker]]) -> None:
        await self._run(" && ".join(f"spool_mark {_directory(place)} {marker}" for place, marker in markers))

    async def send(self, pickups: Sequence[Pickup], sink: Callable[[bytes], Awaitable[None]]) -> Sent:
        """Stream the logs and outputs of these attempts as tar archives."""
        offers, drops, named = [], [], []
        for pickup in pickups:
            attempt = _directory(pickup.place)
            offers.append(
                f"spool_offer {attempt} {'' if pickup.superseded else output_words(pickup.spec, attempt)}"
            )
            if pickup.spec.outputs and not pickup.superseded:
                named.append(output_words(pickup.spec, attempt))
            if returns_everything(pickup.spec) and pickup.spec.inputs:
                drops.append(f"spool_drop_inputs {attempt} {quote(f'{attempt}/{output_root(pickup.spec)}')}")
        dropping = f"{{ {'; '.join(drops)}; }} | xargs -0 rm -f; " if drops else ""
        command = f"{dropping}{{ {'; '.join(offers)}; }} | spool_send {FORMAT}"
        if named:
            command = f"spool_send_linked {' '.join(named)} && {{ {command}; }}"
        if recorded := [_directory(pickup.place) for pickup in pickups if pickup.recorded]:
            command += f" && spool_confirm {' '.join(recorded)}"
        reply = await self._login.download(self._inside(command), sink)
        if reply.status:  # most often a file that the job left unreadable
            await self._login.run(
                self._inside(f"chmod -R u+rX {' '.join(_directory(p.place) for p in pickups)}")
            )
        remarks = [
            (kind, Place(token, int(slot)))
            for kind, token, slot in _REMARK.findall(self._checked(reply).stderr)
        ]
        return Sent(*({place for kind, place in remarks if kind == wanted} for wanted in Sent._fields))

    async def remove(self, tokens: Iterable[str], places: Iterable[Place]) -> set[str]:
        """Returns what could not be removed."""
        paths = [*tokens, *map(_directory, places)]
        return set((await self._run_if_made(f"spool_remove {' '.join(paths)}")).split())

    async def tokens(self, idle_days: int = 0) -> set[str]:
        """The uploads in which nothing has changed for so long."""
        listed = await self._run_if_made(f"spool_uploads {idle_days}")
        return set(re.findall(r"^b[a-z0-9]{13}$", listed, re.MULTILINE))

    async def disarm(self, tokens: Iterable[str]) -> None:
        await self._run(f"spool_disarm {' '.join(tokens)}")

    async def read_log(self, parcel: Parcel, log: str, offset: int, size: int) -> bytes:
        """A piece of `stdout` or `stderr`. One that does not exist yet is empty."""
        piece = bytearray()

        async def sink(data: bytes) -> None:
            piece.extend(data)

        tail = f'tail -c +{offset + 1} <"$broker_path" | head -c {size}'
        command = f'{locate_log(parcel, log)} && [ -f "$broker_path" ] && {tail}; true'
        self._checked(await self._login.download(self._inside(command), sink))
        return bytes(piece)

    def _inside(self, command: str, otherwise: int = 1) -> str:
        return f"spool_open {quote(self.path)} {FORMAT} || exit {otherwise}\n{command}"

    async def _run(self, command: str) -> str:
        return self._checked(await self._login.run(self._inside(command))).stdout

    async def _run_if_made(self, command: str) -> str:
        """It makes no spool where there is none."""
        reply = await self._login.run(f"[ -d {quote(self.path)} ] || exit 0\n{self._inside(command)}")
        return self._checked(reply).stdout

    def _checked(self, reply: Reply) -> Reply:
        if not reply.status:
            return reply
        said = "; ".join(_REMARK.sub("", reply.stderr).strip().splitlines()[:3]) or f"status {reply.status}"
        full = re.search("No space left|quota exceeded|wrote only", reply.stderr, re.IGNORECASE)
        fix = "its disk is full; free some space, or move the `spool`" if full else "check the site's `spool`"
        raise (DiskFullError if full else UnavailableError)(f"{self._site}:{self.path}: {fix} ({said})")


def _directory(place: Place) -> str:
    return f"{place.token}/{place.slot}"
