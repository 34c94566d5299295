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

from broker.config.heartbeat import remove_heartbeat
from broker.config.host_checks import check_not_writable, host_faults
from broker.config.paths import Paths
from broker.config.settings import Settings, load_settings
from broker.daemon import housekeeping
from broker.daemon.api.listeners import api_socket, bind_for_all, metrics_port
from broker.daemon.api.routes.service import reload
from broker.daemon.api.tls.listener import remote_port
from broker.daemon.context import Daemon
from broker.daemon.identity import sole_owner
from broker.daemon.log_repeats import ALWAYS, RepeatFilter
from broker.daemon.loop import TICK_S, MainLoop
from broker.daemon.metrics.counters import Metrics
from broker.daemon.metrics.gauges import Gauges
from broker.daemon.multiuser.community_log import CommunityLog
from broker.daemon.multiuser.privileges import become_service, start_spawner
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.daemon.sites.registry import AgentRegistry
from broker.daemon.state_lock import exit_when_taken_over, keep_heartbeat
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
    (handler := manager.log_handler()).addFilter(RepeatFilter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("broker").setLevel(logging.INFO)
    settings = load_settings(paths.config)
    inherited, spawner = manager.listener(paths.socket), None
    if settings.service:
        check_not_writable(paths.config, settings)
        spawner = start_spawner(paths, settings.service)
        inherited = inherited or bind_for_all(paths.socket)
        become_service(paths, settings.service)
        # A key or a directory service may be missing for a while, which must not keep all users out.
        for fault in host_faults(settings):
            log.warning("%s: %s", paths.config, fault)
    gc.disable()  # Loading the live jobs makes no garbage, so collections would only slow the start.
    with own_store(paths, settings) as store:
        try:
            signals = asyncio.run(_run(paths, settings, store, manager, inherited, spawner))
        finally:
            threads.join_all()  # The state stays locked meanwhile, so no delivery overlaps the next daemon's.
        if not signals:
            remove_heartbeat(paths.state)
    if signal.SIGTERM in signals:
        manager.exit_as_terminated()


async def _run(
    paths: Paths,
    settings: Settings,
    store: Store,
    manager: ServiceManager,
    inherited: socket.socket | None,
    spawner: socket.socket | None,
) -> set[signal.Signals]:
    """Return the signals that have stopped the daemon. There are none after `broker stop`."""
    metrics, community_log = Metrics(), CommunityLog()

    def on_commit(changes: Changes, seconds: float) -> None:
        metrics.on_commit(changes, seconds)
        daemon.snapshots.note_committed(changes.submissions.values())
        if spawner:
            community_log.on_commit(changes, loop.queries)

    loop = MainLoop(store, on_commit)
    timers = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True})
    installation = await store.read(commit.installation_name)
    common = settings, installation, paths.state, loop, timers, metrics, store
    agents = MultiuserRegistry(*common, spawner) if spawner else AgentRegistry(*common)
    daemon = Daemon(paths, sole_owner(), installation, store, loop, agents, metrics)
    gauges = Gauges(loop, paths.state, agents.get)
    metrics.registry.register(gauges)
    tasks = SupervisedTasks("the daemon")
    signals = _handle_signals(daemon, manager, tasks)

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
        if not settings.service:
            tasks.keep_running(keep_heartbeat, paths.state, lambda: loop.queries.submission_count() > 0)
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
    return signals


def _limit_shutdown(status: int) -> None:
    """A thread on a hung file system would keep the process for ever. An abrupt exit loses no job."""

    def give_up() -> None:
        log.warning("stopped without waiting any longer for file work that does not end")
        os._exit(status)

    timer = threading.Timer(SHUTDOWN_TIMEOUT_S, give_up)
    timer.daemon = True
    timer.start()


def _handle_signals(daemon: Daemon, manager: ServiceManager, tasks: SupervisedTasks) -> set[signal.Signals]:
    """Return a set that collects the signals which stop the daemon."""
    received: set[signal.Signals] = set()

    def stop(cause: signal.Signals) -> None:
        log.info("stopping on %s", cause.name)
        received.add(cause)
        daemon.stopping.set()

    async def reread() -> None:
        with manager.reloading():
            try:
                await reload(daemon, daemon.owner)
            except BrokerError as error:
                log.error("the config stays as it was: %s", error, extra=ALWAYS)

    events = asyncio.get_running_loop()
    for cause in (signal.SIGTERM, signal.SIGINT):
        events.add_signal_handler(cause, stop, cause)
    events.add_signal_handler(signal.SIGHUP, lambda: tasks.start(reread()))
    return received
