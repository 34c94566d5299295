"""Send DRMAA 2 calls to the daemon, and encode their arguments."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from broker.client.connection import MAX_REPEATS, Connection
from broker.client.wire import ConnectionLostError, Request
from broker.drmaa import codec
from broker.drmaa.errors import DrmCommunicationError, InvalidArgumentError, error_numbered
from broker.model.errors import BrokerError

T = TypeVar("T")

Fields = Iterable[object]


class DaemonCaller:
    """This calls the daemon that the environment named when the object was made."""

    def __init__(self) -> None:
        self._connection = Connection()

    def disable_autostart(self) -> None:
        """Keep a call that is still under way from starting a daemon."""
        self._connection.autostart = False

    def ask(self, result: type[T], name: str, session: str | None, *arguments: Fields) -> T:
        fields = iter(self.tell(name, session, *arguments))
        value: T = codec.read(result, fields.__next__, "the reply")
        return value

    def tell(self, name: str, session: str | None, *arguments: Fields) -> list[str]:
        fields = [os.urandom(16).hex(), *text(session or ""), *(each for one in arguments for each in one)]
        try:
            reply = self._exchange(name, os.fsencode("".join(f"{field}\0" for field in fields)))
        except BrokerError as error:
            raise DrmCommunicationError(str(error)) from None
        number, *results = reply.decode().split("\0")
        if int(number):
            raise error_numbered(int(number), results[0])
        return results

    def _exchange(self, name: str, body: bytes) -> bytes:
        """The token in the body makes every call safe to repeat."""
        began, again_ms, quick_failures = time.monotonic(), None, 0
        while True:
            tried = time.monotonic()
            try:
                return self._connection.fetch(Request("POST", "drmaa2", name, body=body, again=again_ms))
            except ConnectionLostError:
                quick_failures = quick_failures + 1 if time.monotonic() < tried + 1 else 0
                if quick_failures == MAX_REPEATS:
                    raise
            self._connection.await_restart()
            again_ms = round((time.monotonic() - began) * 1000)


def text(value: str) -> Iterator[str]:
    return codec.write(str, value, "a name or id")


def timeout(seconds: float | None) -> Fields:
    if seconds is not None and not seconds >= 0:
        raise InvalidArgumentError(f"a timeout is a number of seconds, or None for none, not {seconds}")
    return codec.write(float, -1 if seconds is None or seconds > 2**62 else seconds, "the timeout")


def caller() -> Fields:
    try:
        directory = os.getcwd()
    except FileNotFoundError:
        raise InvalidArgumentError("the current directory has been deleted; change to another") from None
    return [directory, os.path.expanduser("~"), len(os.environ), *map("=".join, os.environ.items())]
