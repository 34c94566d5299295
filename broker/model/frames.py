"""Frames carry several streams of bytes over one. `remote/relay.pl` reads and writes the same format."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from broker.model.errors import UnavailableError
from broker.model.units import MIB

WINDOW = MIB  # A stream may have this many bytes that its receiver has not acknowledged.
PROCESS, STDERR = 0, 1  # The first has a command's input and output. Higher numbers are TCP connections.

_HEADER = struct.Struct("!BII")  # kind, stream, size of the payload
_LARGEST_PAYLOAD = 16 * MIB


class Kind(IntEnum):
    START = 1  # The payload has TERM, rows, columns and a command's words, each ending in a NUL.
    CONNECT = 2  # The payload is a port on the node's loopback.
    DATA = 3
    ACK = 4  # The payload is a number of bytes that have been passed on.
    EOF = 5
    CLOSE = 6  # The stream is over in both directions. The payload says why, if it has failed.
    RESIZE = 7  # The payload is "ROWS COLUMNS".
    EXIT = 8  # The payload is the command's exit code.
    NOTE = 9  # The payload is a remark for the user.
    READY = 10  # The relay has started on the node.


class Frame(NamedTuple):
    kind: Kind
    stream: int = PROCESS
    payload: bytes = b""

    @property
    def text(self) -> str:
        return self.payload.decode(errors="replace")

    def encode(self) -> bytes:
        """A frame ends with a newline, because srun holds output back until a line is complete."""
        return _HEADER.pack(self.kind, self.stream, len(self.payload)) + self.payload + b"\n"


class FrameReader:
    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        self._unread += data
        while len(self._unread) >= _HEADER.size:
            kind, stream, size = _HEADER.unpack_from(self._unread)
            end = _HEADER.size + size
            is_whole = len(self._unread) > end
            if not 0 < kind <= len(Kind) or size > _LARGEST_PAYLOAD or (is_whole and self._unread[end] != 10):
                raise UnavailableError(
                    "something at the site wrote into the connection to the job; try again"
                )
            if not is_whole:
                return
            payload = bytes(self._unread[_HEADER.size : end])
            del self._unread[: end + 1]
            yield Frame(Kind(kind), stream, payload)
