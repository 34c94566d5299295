"""One long-lived `sh` at a site. A call costs one round trip; shell.sh is the other end."""

import asyncio
import contextlib
import secrets
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from importlib.resources import files

from broker.model.errors import InvalidError
from broker.model.native import Reply
from broker.model.units import KIB, MIB, format_duration, format_size
from broker.remote.transports.base import Channel, LoginError, output_tail
from broker.tasks import task_group

Sink = Callable[[bytes], Awaitable[None]]
Source = Callable[[], Awaitable[bytes]]  # It returns no bytes at the end.

_SERVER = "".join(
    files("broker.remote").joinpath(name).read_text()
    for name in ("login_environment.sh", "find_modules.sh", "shell.sh")
)
_LARGEST_REPLY = 256 * MIB
_WRITE_SIZE = 256 * KIB


class StalledError(LoginError):
    """The site took longer than its `timeout`."""


class OverflowingError(LoginError):
    """There is more output than the caller would keep."""


@contextlib.asynccontextmanager
async def deadline(seconds: float | None) -> AsyncIterator[None]:
    """Raise StalledError at the deadline. A caller's `sink` and `chunks` must run outside of it."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        assert seconds is not None
        waited = format_duration(seconds)
        raise StalledError(
            f"no answer within {waited}; if the site is only slow, raise its `timeout`"
        ) from None


class Collector:
    def __init__(self, limit: int = _LARGEST_REPLY) -> None:
        self.data = bytearray()
        self._limit = limit

    async def __call__(self, data: bytes) -> None:
        self.data += data
        if len(self.data) > self._limit:
            raise OverflowingError(f"a command printed more than the limit of {format_size(self._limit)}")

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Shell:
    """A shell takes one call at a time. After a call that raised, it is never `idle` again."""

    def __init__(self, channel: Channel) -> None:
        self.pid = 0
        self.prepared = False  # A prepared shell has a login's environment, and has run the prelude.
        self.profiles = ""  # This is the checksum of the start-up files that it was prepared from.
        self._channel = channel
        self._key = _new_marker()
        self._unread = b""
        self._in_call = False
        self._watched = False

    @property
    def idle(self) -> bool:
        return not self._in_call and not self._channel.at_eof()

    async def greet(self, library: str) -> None:
        """Load the functions, and skip whatever banners and start-up files print."""
        await self._write(f"{library}\n{_SERVER}\nbroker_serve {self._key}\n".encode())
        noise, pid = Collector(), Collector()
        try:
            await self._read_to(f"{self._key}\n", noise)
            await self._read_to(f"{self._key}\n", pid)
        except LoginError:
            said = output_tail(bytes(noise.data)) or "it printed nothing"
            raise LoginError(f"the login shell did not start `sh`: {said}") from None
        self.pid = _number("".join(pid.text.split()[-1:]))

    async def adopt_login(self, seconds: int) -> bool:
        """Take on a login's environment. Return False if the login shell gave none within that time."""
        self.prepared = True
        return not (await self._whole_reply(await self._request("broker_login", str(seconds)))).status

    async def run_prelude(self, prelude: str) -> Reply:
        """Return the prelude's status, and the end of what it printed."""
        output = Collector()
        marker = await self._request("broker_prelude", prelude)
        try:
            reply = await self._reply(marker, output)
        except LoginError:
            said = output_tail(bytes(output.data)) or "it printed nothing"
            raise LoginError(f"the shell ended during the site's `prelude`; check that: {said}") from None
        return Reply(reply.status, output_tail(bytes(output.data)))

    async def run(self, script: str, *, watched: bool = False) -> Reply:
        """A `watched` call costs a second fork, and can be interrupted."""
        marker = await self._request("broker_run_watched" if watched else "broker_run", script)
        self._watched = watched
        return await self._whole_reply(marker)

    async def download(self, script: str, sink: Sink, silence: float) -> Reply:
        async with deadline(silence):
            marker = await self._request("broker_run", script)
        return await self._reply(marker, sink, silence)

    async def feed(self, script: str, data: bytes, silence: float) -> Reply:
        """Run a script with input of a known size, after which the shell can be used again."""
        if not data:  # BSD's head refuses a count of 0.
            async with deadline(silence):
                return await self.run(script)
        async with deadline(silence):
            marker = await self._request("broker_feed", script, len(data))
        return await self._reply_while(partial(self._send, data, silence), marker, silence)

    async def feed_rest(self, script: str, start: bytes, rest: AsyncIterator[bytes], silence: float) -> Reply:
        """Input of any size ends with the end of the stream, and so uses up the shell."""

        async def send() -> None:
            await self._send(start, silence)
            async for chunk in rest:
                await self._send(chunk, silence)
            self._write_eof()

        async with deadline(silence):
            marker = await self._request("broker_feed_rest", script)
        try:
            return await self._reply_while(send, marker, silence)
        finally:
            self._in_call = True

    async def interact(self, script: str, source: Source, sink: Sink) -> Reply:
        """Pass input and output on as they come, for as long as the script runs. This uses up the shell."""

        async def send() -> None:
            while data := await source():
                await self._write(data)
            self._write_eof()

        marker = await self._request("broker_feed_rest", script)
        try:
            async with task_group() as group:
                sending = group.create_task(send())
                reply = await self._reply(marker, sink)
                sending.cancel()
            return reply
        finally:
            self._in_call = True

    async def interrupt(self) -> bool:
        """End the running call and the shell. Return False if the call is not watched, and so runs on."""
        if not self._watched:
            return False
        await self._write(b"stop\n")
        self._write_eof()
        while await self._channel.read():
            pass
        return True

    def retire(self) -> None:
        """Mark the shell as used up, so that the pool closes it when it comes back."""
        self._in_call = True

    async def close(self) -> None:
        await self._channel.close()

    async def _request(self, function: str, script: str, size: int = 0) -> str:
        if "\0" in script:
            raise InvalidError("a command cannot contain a NUL character; remove it")
        marker = _new_marker()
        one_line = shlex.quote(script).replace("\n", "'\"$broker_newline\"'")
        request = f"{self._key} {function} {marker} {one_line} {size}\n".encode(errors="surrogateescape")
        self._in_call, self._watched = True, False
        await self._write(request)
        return marker

    async def _write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # The reader reports a broken channel, with its last output.
            await self._channel.write(data)

    def _write_eof(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.write_eof()

    async def _send(self, data: bytes, silence: float) -> None:
        for start in range(0, len(data), _WRITE_SIZE):
            async with deadline(silence):
                await self._write(data[start : start + _WRITE_SIZE])
            await asyncio.sleep(0)  # A write that never waits must not starve the reader.

    async def _reply_while(self, send: Callable[[], Awaitable[None]], marker: str, silence: float) -> Reply:
        """Send and read at once, because a script may print or fail before it has read its input."""
        reading = asyncio.ensure_future(self._whole_reply(marker))
        sending = asyncio.ensure_future(send())
        try:
            await asyncio.wait([reading, sending], return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                sending.result()
            async with deadline(silence):
                return await reading
        finally:
            reading.cancel()
            sending.cancel()
            await asyncio.gather(reading, sending, return_exceptions=True)

    async def _whole_reply(self, marker: str) -> Reply:
        stdout = Collector()
        reply = await self._reply(marker, stdout)
        return Reply(reply.status, stdout.text, reply.stderr)

    async def _reply(self, marker: str, stdout: Sink, silence: float | None = None) -> Reply:
        ending = Collector()
        await self._read_to(f"{marker}\n", Collector(), silence)
        await self._read_to(f"{marker} ", stdout, silence)
        await self._read_to(f"{marker}\n", ending, silence)
        status, _, stderr = ending.text.partition("\n")
        reply = Reply(_number(status), "", stderr)
        self._in_call = False
        return reply

    async def _read_to(self, marker: str, sink: Sink, silence: float | None = None) -> None:
        """Pass on all before the marker. Only bytes that could be its start are held back."""
        wanted = marker.encode()
        while (found := self._unread.find(wanted)) < 0:
            maybe = self._unread.rfind(wanted[:1], 1 - len(wanted))
            may_be_start = maybe >= 0 and wanted.startswith(self._unread[maybe:])
            await self._pass_on(maybe if may_be_start else len(self._unread), sink)
            async with deadline(silence):
                more = await self._channel.read()
            if not more:
                raise LoginError("the connection or its shell ended before the reply was whole")
            self._unread += more
        await self._pass_on(found, sink)
        self._unread = self._unread[len(wanted) :]

    async def _pass_on(self, size: int, sink: Sink) -> None:
        data, self._unread = self._unread[:size], self._unread[size:]
        if data:
            await sink(data)


def _number(text: str) -> int:
    if not text.isdecimal() or len(text) > 10:
        raise LoginError("a background process at the site wrote into a reply; redirect its output")
    return int(text)


def _new_marker() -> str:
    """A marker starts with a character that ordinary text seldom ends in, so that little is held back."""
    return "@" + secrets.token_hex(12)
