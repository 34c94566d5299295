"""Start the daemon's parts, run until it is told to stop, and shut the parts down."""

import asyncio
import gc
import logging
import os
import signal
import socket
import threading
from contextlib import AsyncExitStack
from datetime import UTC

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from broker.config.paths import Paths
from broker.config.settings import Settings, load_settings
from broker.daemon import housekeeping
from broker.daemon.api.listeners import api_socket, bind_for_all, metrics_port
from broker.daemon.api.routes.service import reload
from broker.daemon.api.tls.listener import remote_port
from broker.daemon.context import Daemon
from broker.daemon.identity import sole_owner
from broker.daemon.loop import TICK_S, MainLoop
from broker.daemon.metrics.counters import Metrics
from broker.daemon.metrics.gauges import Gauges
from broker.daemon.multiuser.privileges import become_service, start_spawner
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.daemon.sites.registry import AgentRegistry
from broker.daemon.state_lock import exit_when_taken_over
from broker.daemon.store_location import own_store
from broker.daemon.systemd import ServiceManager
from broker.model.errors import BrokerError
from broker.model.records import Changes
from broker.staging import threads
from broker.store import commit
from broker.store.store import Store
from broker.tasks import SupervisedTasks

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_S = 8


def serve(paths: Paths) -> None:
    """Run until SIGTERM, SIGINT or `broker stop`. Jobs carry on at the sites afterwards."""
    manager = ServiceManager()
    logging.basicConfig(handlers=[manager.log_handler()], level=logging.WARNING)
    logging.getLogger("broker").setLevel(logging.INFO)
    settings = load_settings(paths.config)
    inherited, spawner = manager.listener(paths.socket), None
    if settings.service:
        spawner = start_spawner(paths, settings.service)
        inherited = inherited or bind_for_all(paths.socket)
        become_service(paths, settings.service)
    gc.disable()  # Loading the live jobs makes no garbage, so collections would only slow the start.
    with own_store(paths, settings) as store:
        try:
            asyncio.run(_run(paths, settings, store, manager, inherited, spawner))
        finally:
            threads.join_all()  # The state stays locked meanwhile, so no delivery overlaps the next daemon's.


async def _run(
    paths: Paths,
    settings: Settings,
    store: Store,
    manager: ServiceManager,
    inherited: socket.socket | None,
    spawner: socket.socket | None,
) -> None:
    metrics = Metrics()

    def on_commit(changes: Changes, seconds: float) -> None:
        metrics.on_commit(changes, seconds)
        daemon.snapshots.note_committed(changes.submissions.values())

    loop = MainLoop(store, on_commit)
    timers = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True})
    installation = await store.read(commit.installation_name)
    common = settings, installation, paths.state, loop, timers, metrics, store
    agents = MultiuserRegistry(*common, spawner) if spawner else AgentRegistry(*common)
    daemon = Daemon(paths, sole_owner(), installation, store, loop, agents, metrics)
    gauges = Gauges(loop, paths.state, agents.get)
    metrics.registry.register(gauges)
    tasks = SupervisedTasks("the daemon")
    _handle_signals(daemon, manager, tasks)

    await daemon.hooks.mark(settings)
    await daemon.notifications.mark()
    await loop.start(agents)
    await gauges.measure_disk()
    async with AsyncExitStack() as parts:
        parts.callback(
            SupervisedTasks("the state lock").keep_running(exit_when_taken_over, paths.state).cancel
        )
        await parts.enter_async_context(metrics_port(daemon))
        parts.push_async_callback(agents.close)
        await daemon.hooks.configure(settings)
        parts.push_async_callback(daemon.hooks.close)
        # The main loop is the one task whose failure ends the daemon.
        running = asyncio.create_task(loop.run())
        running.add_done_callback(lambda _: daemon.stopping.set())
        parts.callback(running.cancel)
        timers.add_job(loop.tick, "interval", seconds=TICK_S)
        timers.start()
        parts.callback(timers.pause)
        await agents.connect()
        daemon.notifications.start()
        parts.push_async_callback(daemon.notifications.close)
        await parts.enter_async_context(remote_port(daemon))
        await parts.enter_async_context(api_socket(daemon, inherited))
        parts.callback(tasks.cancel)
        housekeeping.start(daemon, tasks)
        tasks.keep_running(gauges.follow_disk)
        gc.freeze()  # Later collections then skip the loaded jobs and the libraries.
        gc.enable()
        log.info("listening on %s", paths.socket)
        manager.notify("READY=1")
        tasks.keep_running(manager.feed_watchdog, lambda: loop.stepped_at)
        await daemon.stopping.wait()
        manager.notify("STOPPING=1")
        _limit_shutdown(status=int(running.done()))
        if running.done():
            running.result()
    log.info("stopped")


def _limit_shutdown(status: int) -> None:
    """A thread on a hung file system would keep the process for ever. An abrupt exit loses no job."""

    def give_up() -> None:
        log.warning("stopped without waiting any longer for file work that does not end")
        os._exit(status)

    timer = threading.Timer(SHUTDOWN_TIMEOUT_S, give_up)
    timer.daemon = True
    timer.start()


def _handle_signals(daemon: Daemon, manager: ServiceManager, tasks: SupervisedTasks) -> None:
    async def reread() -> None:
        with manager.reloading():
            try:
                await reload(daemon, daemon.owner)
                log.info("read %s again", daemon.paths.config)
            except BrokerError as error:
                log.error("the config stays as it was: %s", error)

    events = asyncio.get_running_loop()
    events.add_signal_handler(signal.SIGTERM, daemon.stopping.set)
    events.add_signal_handler(signal.SIGINT, daemon.stopping.set)
    events.add_signal_handler(signal.SIGHUP, lambda: tasks.start(reread()))
