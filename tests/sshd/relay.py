"""A TCP relay on loopback that can cut its connections, go silent or add delay.

It runs in a thread of its own, so it serves tests with and without an event loop:

    with Relay(sshd.port, delay=0.025) as relay:
        site = sshd.site(port=relay.port)
"""

import asyncio
import contextlib
import threading


class Relay:
    def __init__(self, target_port, delay=0.0):
        self.delay = delay  # seconds, each way
        self.refusing = False  # hang up on new connections
        self.connections = 0
        self.port = None
        self._target_port = target_port
        self._writers = set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._server = self._wait(asyncio.start_server(self._relay, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *_):
        self._wait(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self):
        """Drop every open connection, and the bytes on their way."""
        self._call(self._abort_all)

    def go_silent(self):
        """Pass nothing on and close nothing, as a dead router does."""
        self._call(self._flowing.clear)

    def resume(self):
        self._call(self._flowing.set)

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _call(self, function):
        async def call():
            function()

        self._wait(call())

    def _abort_all(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _shut_down(self):
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        self._abort_all()
        await asyncio.gather(*others, return_exceptions=True)

    async def _relay(self, near_reader, near_writer):
        self.connections += 1
        writers = {near_writer}
        with contextlib.suppress(OSError, ExceptionGroup, asyncio.CancelledError):
            if not self.refusing:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
                writers.add(far_writer)
                self._writers |= writers
                async with asyncio.TaskGroup() as group:
                    for reader, writer in ((near_reader, far_writer), (far_reader, near_writer)):
                        on_the_way = asyncio.Queue(256)
                        group.create_task(self._take(reader, on_the_way))
                        group.create_task(self._deliver(on_the_way, writer))
        self._writers -= writers
        for writer in writers:
            writer.close()

    async def _take(self, reader, on_the_way):
        while True:
            data = await reader.read(65536)
            await on_the_way.put((self._loop.time() + self.delay, data))
            if not data:
                return

    async def _deliver(self, on_the_way, writer):
        while True:
            due, data = await on_the_way.get()
            await asyncio.sleep(max(0, due - self._loop.time()))
            await self._flowing.wait()
            if not data:
                return writer.write_eof()
            writer.write(data)
            await writer.drain()
