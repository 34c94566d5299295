"""Calls in both directions between the daemon and one worker.

The daemon may call any function by its name. A worker can call only what it has been given as an argument,
and only while that call lasts. What the daemon sends is pickled; what a worker sends is plain data, checked
against the type hints.
"""

import asyncio
import inspect
import logging
import pickle
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from msgspec import Struct, msgpack

from broker.model.errors import BrokerError
from broker.model.units import MIB
from broker.staging.executor import PeerLostError

log = logging.getLogger(__name__)

LARGEST_MESSAGE = 256 * MIB
MOST_SERVED = 10_000
CANCEL_TIMEOUT_S = 30


class Signature(NamedTuple):
    parameters: Sequence[Any]
    result: Any


class _Call(Struct, tag=True):
    id: int
    target: int | bytes  # This is the number of a function that was lent, or a pickled function.
    arguments: list[int | bytes]


class _Cancel(Struct, tag=True):
    id: int


class _Return(Struct, tag=True):
    id: int
    value: bytes


class _Raise(Struct, tag=True):
    id: int
    kind: str
    arguments: list[bytes]


_DECODER: msgpack.Decoder[_Call | _Cancel | _Return | _Raise] = msgpack.Decoder(
    _Call | _Cancel | _Return | _Raise
)

Function = Callable[..., Awaitable[Any]]


class RpcChannel:
    """A worker passes `bind`, which turns a function that the daemon names into what is to be called."""

    def __init__(
        self,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        name: str,
        bind: Callable[[Callable[..., Any]], Function] | None = None,
    ) -> None:
        self.lost = asyncio.Event()
        (self._reader, self._writer), self._name, self._bind = streams, name, bind
        self._numbers = count()
        self._lent: dict[int, tuple[Function, Signature]] = {}
        self._awaited: dict[int, asyncio.Future[_Return | _Raise | None]] = {}
        self._served: dict[int, asyncio.Task[Any]] = {}

    async def listen(self) -> None:
        """Handle messages until the other end goes away or sends an invalid one."""
        try:
            with suppress(OSError, EOFError, ValueError, RecursionError):
                while (size := int.from_bytes(await self._reader.readexactly(4))) <= LARGEST_MESSAGE:
                    self._take(_DECODER.decode(await self._reader.readexactly(size)))
                    await asyncio.sleep(0)
        finally:
            self.close()
            await asyncio.gather(*self._served.values(), return_exceptions=True)

    def close(self) -> None:
        if not self.lost.is_set():
            self.lost.set()
            self._writer.transport.abort()
            while self._awaited:
                self._awaited.popitem()[1].set_result(None)
            for task in self._served.values():
                task.cancel()

    async def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return await self._call(pickle.dumps(function), signature_of(function), *arguments)

    async def _call(self, target: int | bytes, signature: Signature, *arguments: Any) -> Any:
        lost = PeerLostError(f"{self._name} has ended, and is started anew; see the service's log")
        if self.lost.is_set():
            raise lost
        sent = [self._lend(*pair) for pair in zip(arguments, signature.parameters, strict=True)]
        number = next(self._numbers)
        answer = self._awaited[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(_Call(number, target, sent))
            reply = await asyncio.shield(answer)
        except asyncio.CancelledError:
            # The call is given time to finish, so that the next try never overlaps it.
            self._send(_Cancel(number))
            if not (await asyncio.wait([answer], timeout=CANCEL_TIMEOUT_S))[0]:
                self.close()
            raise
        finally:
            for each in sent:
                if isinstance(each, int):
                    del self._lent[each]
        if reply is None:
            raise lost
        if isinstance(reply, _Raise):
            raise self._error(reply)
        return self._decode(reply.value, signature.result)

    def _lend(self, value: Any, hint: Any) -> int | bytes:
        if not (signature := _callback(hint)):
            return self._encode(value)
        self._lent[number := next(self._numbers)] = value, signature
        return number

    def _take(self, message: _Call | _Cancel | _Return | _Raise) -> None:
        if isinstance(message, _Call):
            unread = self._writer.transport.get_write_buffer_size()
            if message.id in self._served or len(self._served) >= MOST_SERVED or unread > LARGEST_MESSAGE:
                raise ValueError
            task = self._served[message.id] = asyncio.create_task(self._serve(message))
            task.add_done_callback(partial(self._answer, message.id))
        elif isinstance(message, _Cancel):
            if message.id in self._served:
                self._served[message.id].cancel()
        elif answer := self._awaited.pop(message.id, None):
            answer.set_result(message)

    async def _serve(self, call: _Call) -> bytes:
        if isinstance(call.target, int):
            function, signature = self._lent[call.target]
        elif self._bind:
            named = pickle.loads(call.target)
            function, signature = self._bind(named), signature_of(named)
        else:
            raise PermissionError("a worker cannot name a function")
        arguments = []
        for each, hint in zip(call.arguments, signature.parameters, strict=True):
            if (callback := _callback(hint)) and isinstance(each, int):
                arguments.append(partial(self._call, each, callback))
            elif not callback and isinstance(each, bytes):
                arguments.append(self._decode(each, hint))
            else:
                raise TypeError(hint)
        return self._encode(await function(*arguments))

    def _answer(self, number: int, task: asyncio.Task[bytes]) -> None:
        del self._served[number]
        error = PeerLostError("it was stopped") if task.cancelled() else task.exception()
        if not error:
            self._send(_Return(number, task.result()))
            return
        if not isinstance(error, BrokerError):
            log.error("an unexpected fault in a call from %s", self._name, exc_info=error)
            error = BrokerError(f"the service met a fault of its own ({type(error).__name__}); see its log")
        values = (str(error) if name == "message" else getattr(error, name) for name in _fields(type(error)))
        self._send(_Raise(number, repr(type(error)), list(map(self._encode, values))))

    def _error(self, reply: _Raise) -> BrokerError:
        kind = next((each for each in _kinds(BrokerError) if repr(each) == reply.kind), BrokerError)
        return kind(*map(self._decode, reply.arguments, _fields(kind).values()))

    def _encode(self, value: object) -> bytes:
        return msgpack.encode(value) if self._bind else pickle.dumps(value)

    def _decode(self, data: bytes, hint: Any) -> Any:
        return pickle.loads(data) if self._bind else msgpack.decode(data, type=hint)

    def _send(self, message: Struct) -> None:
        """There is no flow control, because each caller waits for its answer before it sends more."""
        if not self.lost.is_set():
            data = msgpack.encode(message)
            self._writer.write(len(data).to_bytes(4) + data)


@cache
def signature_of(function: Callable[..., Any]) -> Signature:
    """A parameter named `executor` is left out, because the worker supplies its own."""
    hints = get_type_hints(function, include_extras=True)
    names = [name for name in inspect.signature(function).parameters if name != "executor"]
    return Signature([hints[name] for name in names], hints["return"])


def _callback(hint: Any) -> Signature | None:
    if get_origin(hint) is not Callable:
        return None
    parameters, awaitable = get_args(hint)
    return Signature(parameters, get_args(awaitable)[0])


def _kinds(base: type[BrokerError]) -> Iterator[type[BrokerError]]:
    for kind in base.__subclasses__():
        yield kind
        yield from _kinds(kind)


def _fields(kind: type[BrokerError]) -> dict[str, Any]:
    """An error class has to keep its constructor's arguments as attributes of the same names."""
    hints = get_type_hints(kind.__init__)
    return {name: hint for name, hint in hints.items() if name != "return"} or {"message": str}
