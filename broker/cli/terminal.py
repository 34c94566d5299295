"""Connects this process's input, output and terminal to a command beside a running job."""

import asyncio
import os
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from broker.cli.output import complain, printable, write_bytes
from broker.client.connection import Connection
from broker.client.frame_streams import Source
from broker.client.relay import PIECE_BYTES, Relay, Terminal, open_relay
from broker.tasks import SupervisedTasks

EXIT_TERMINATED = 128 + signal.SIGTERM


async def run_in_job(job: str, command: list[str]) -> int:
    stdout, stderr = partial(_write, 1), partial(_write, 2)
    async with open_relay(Connection(), job, lambda note: complain(printable(note))) as relay:
        if not (os.isatty(0) and os.isatty(1)):
            return await relay.run(command, None, _standard_input(), stdout, stderr)
        terminal = Terminal(os.environ.get("TERM") or "dumb", *_size())
        with suppress(asyncio.CancelledError), _raw_terminal(relay):
            return await relay.run(command, terminal, _standard_input(), stdout, stderr)
    return EXIT_TERMINATED


async def _write(descriptor: int, data: bytes) -> None:
    await asyncio.to_thread(write_bytes, descriptor, data)


def _size() -> tuple[int, int]:
    return termios.tcgetwinsize(1)


@contextmanager
def _raw_terminal(relay: Relay) -> Iterator[None]:
    """Pass every key on, Ctrl-C included. SIGTERM cancels the block, so that the terminal is restored."""
    loop, task, tasks = asyncio.get_running_loop(), asyncio.current_task(), SupervisedTasks("the terminal")
    assert task
    loop.add_signal_handler(signal.SIGWINCH, lambda: tasks.start(relay.resize(*_size())))
    loop.add_signal_handler(signal.SIGTERM, task.cancel)
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may have been closed.
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _standard_input() -> Source:
    """Read in a thread that does not delay the exit, since asyncio can wait only for some kinds of file."""
    loop, pieces, wanted = asyncio.get_running_loop(), asyncio.Queue[bytes](), threading.Semaphore(0)

    def read_on_demand() -> None:
        with suppress(RuntimeError):  # The loop has been closed.
            while wanted.acquire():
                data = b""
                with suppress(OSError):
                    data = os.read(0, PIECE_BYTES)
                loop.call_soon_threadsafe(pieces.put_nowait, data)

    async def read() -> bytes:
        wanted.release()
        return await pieces.get()

    threading.Thread(target=read_on_demand, daemon=True).start()
    return read
