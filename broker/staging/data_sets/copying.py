"""Copies a data set to a site, piece by piece, through the gateway's memory.

The copy grows under a hidden name. A journal beside it lists the pieces that have been verified, so the next
try goes on where this one was cut. The copy gets its real name when it is whole.
"""

import asyncio
import posixpath
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager
from shlex import quote

from broker.model.errors import BrokerError, InvalidError, UnavailableError
from broker.model.units import format_size
from broker.model.views import Transfer
from broker.remote.shell import Collector
from broker.remote.spool import DiskFullError
from broker.staging.data_sets import commands
from broker.staging.data_sets.pieces import Item, Piece, batches, pieces_of
from broker.staging.data_sets.site import Measure, SiteData
from broker.staging.data_sets.sources import Source
from broker.staging.store.manifest import Kind
from broker.staging.threads import in_thread
from broker.tasks import task_group

CHUNKS_IN_FLIGHT = 4


class SourceError(UnavailableError):
    """The source has failed for now. The site that gets the copy is not at fault."""


class CopyRun:
    """One try at a copy. `sent` and `seconds` count only what this try has transferred."""

    def __init__(self, source: Source, site: SiteData, path: str, progress: Transfer) -> None:
        self.sent, self.seconds = 0, 0.0
        self._source, self._site, self._path, self._progress = source, site, path, progress
        self._part, self._journal = (f"{posixpath.dirname(path)}/{name}" for name in (".part", ".journal"))

    async def run(self) -> Measure:
        items = await self._source_items()
        pieces = await in_thread(pieces_of, items)
        self._progress.total_bytes = sum(piece.size for piece in pieces.values())
        await self._prepare(items)
        journal = await self._read_journal()
        earlier = {key: piece for key, piece in pieces.items() if key in journal}
        self._progress.done_bytes = sum(piece.size for piece in earlier.values())
        for key, piece in pieces.items():
            if key not in earlier:
                await self._send(key, piece)
        # Earlier pieces may have been purged since. They are read last, so that frequent cuts cost nothing.
        for key, piece in earlier.items():
            if await self._output(commands.checksum(self._part, piece)) != journal[key]:
                self._progress.done_bytes -= piece.size
                await self._send(key, piece)
        return await self._finish(items)

    async def _source_items(self) -> list[Item]:
        with self._blaming_source():
            if not (items := await self._source.items()):
                raise UnavailableError("its files have gone")
            return items

    async def _prepare(self, items: list[Item]) -> None:
        """Remove what does not belong to the copy, check the free space, and make the directories."""
        site, part = self._site, quote(self._part)
        await site.spool.create()
        await site.call("data_open", self._path, self._part)
        strays, needed = await in_thread(_compare, items, await site.items(self._part))
        for batch in batches(strays):
            await self._output(
                f"cd {part} && rm -rf {commands.names_of(batch)}" if batch[0].name else f"rm -rf {part}"
            )
        if (space := await site.spool.space()) and space.size and space.free < needed:
            raise DiskFullError(f"it needs {format_size(needed)}, and {format_size(space.free)} are free")
        for batch in batches(each for each in items if each.kind is Kind.DIRECTORY):
            await self._output(f"mkdir -p {part} && cd {part} && mkdir -p {commands.names_of(batch)}")

    async def _read_journal(self) -> dict[str, str]:
        lines = (await self._output(f"cat {quote(self._journal)} 2>/dev/null; true")).split(";")
        return {words[0]: " ".join(words[1:]) for line in lines if len(words := line.split()) == 3}

    async def _send(self, key: str, piece: Piece) -> None:
        sites = {self._site, self._source.site or self._site}
        async with AsyncExitStack() as streams:
            for site in sorted(sites, key=lambda site: site.name):  # A fixed order rules out a deadlock.
                await streams.enter_async_context(site.stream)
            began = time.monotonic()
            try:
                expected, stored = await self._relay(piece)
            finally:
                self.seconds += time.monotonic() - began
        if stored != expected or not stored.endswith(f" {piece.size}"):
            raise UnavailableError(
                f"a checksum at {self._site.title} differs from that at {self._source.title}"
            )
        if piece.kind is Kind.FILE:  # Links have no checksum, so every try sends them.
            await self._output(f"echo '{key} {stored};' >>{quote(self._journal)}")

    async def _relay(self, piece: Piece) -> tuple[str, str]:
        """Return the checksums of the piece at its source, and at the site."""
        queue = asyncio.Queue[bytes | None](CHUNKS_IN_FLIGHT)

        async def read() -> str:
            with self._blaming_source():
                checksum = await self._source.send(piece, queue.put)
            await queue.put(None)
            return checksum

        async def chunks() -> AsyncIterator[bytes]:
            left = piece.size  # An archive is larger than the files in it.
            while (chunk := await queue.get()) is not None:
                self._progress.done_bytes += (counted := min(len(chunk), left))
                self.sent, left = self.sent + counted, left - counted
                yield chunk

        async with task_group() as group:
            reading = group.create_task(read())
            reply = await self._site.login.upload(commands.receive(self._part, piece), chunks())
            stored = self._site.checked(reply).stdout.split()[-2:]
        if not all(map(str.isdecimal, stored)):
            raise UnavailableError(f"`cksum` at {self._site.title} gave no checksum")
        return reading.result(), " ".join(stored)

    async def _finish(self, items: list[Item]) -> Measure:
        if await self._source_items() != items:
            raise SourceError(f"its files at {self._source.title} changed while they were being copied")
        if await in_thread(_outline, await self._site.items(self._part)) != await in_thread(_outline, items):
            raise UnavailableError(f"the files at {self._site.title} differ from those that were sent")
        await self._site.call("data_seal", self._part)
        await self._site.call("mv", self._part, self._path)
        if not (measure := Measure.of(await self._site.call("data_measure", self._path, "-H"))):
            raise UnavailableError(f"{self._site.title} could not list the copy")
        return measure

    async def _output(self, script: str) -> str:
        self._site.checked(await self._site.login.download(script, output := Collector()))
        return " ".join(output.text.split())

    @contextmanager
    def _blaming_source(self) -> Iterator[None]:
        try:
            yield
        except InvalidError:
            raise
        except BrokerError as error:
            raise SourceError(f"reading it at {self._source.title} failed: {error}") from None


def _compare(wanted: list[Item], found: list[Item]) -> tuple[list[Item], int]:
    """Return the items that must go before the copy continues, and the bytes that it will then need."""
    named, needed, strays = {each.name: each for each in wanted}, sum(each.size for each in wanted), []
    for item in found:
        its = named.get(item.name)
        if its and its.kind is item.kind is not Kind.LINK and item.size <= its.size:
            needed -= item.size
        elif item.name:
            strays.append(item)
        else:
            return [item], needed
    return strays, needed


def _outline(items: list[Item]) -> list[tuple[bytes, Kind, int]]:
    return [(each.name, each.kind, each.size) for each in items]
