"""The route that connects a client to a running job's node, for `broker shell` and `broker forward`."""

import asyncio
from contextlib import suppress

from aiohttp import WSMsgType, web

from broker.daemon.api.own_jobs import directory_of, find_own, is_at_community_account
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.errors import ForbiddenError, UnavailableError, WrongStateError
from broker.model.frames import Frame, Kind
from broker.model.records import Attempt
from broker.model.sites import site_name_of
from broker.model.states import ON_THE_WAY, STARTED, State
from broker.remote.relay import run_relay
from broker.store import queries
from broker.store.queries import Found
from broker.tasks import task_group

routes = Routes()

ACCESS_CHECK_S = 5
END_NOTICE_S = (
    10  # A scheduler ends the relay with its job, and the daemon may learn of that this much later.
)


@routes.get("/v1/jobs/{id}/relay")
async def relay(daemon: Daemon, caller: Caller, id: str, socket: web.WebSocketResponse) -> None:
    """A WebSocket of frames to the job's node, once the job runs. A text message is a final refusal."""
    found = await _once_running(daemon, caller, await find_own(daemon, caller, id), socket)
    attempt = found.jobs[0].attempt
    site = site_name_of(attempt.site)
    if is_at_community_account(attempt):
        raise ForbiddenError(
            f"job {found.id} runs under a community account of {site}, where a shell or a port would reach "
            "other users' jobs too; use `broker ls` and `broker cat`, or add a login of your own with "
            f"`broker site add {site} --user NAME`"
        )
    directory = await directory_of(daemon, caller, found, attempt)
    agent, allocation = (
        daemon.agents[attempt.site],
        daemon.loop.queries.allocations().get(attempt.place.token),
    )
    if not allocation:
        raise WrongStateError(f"job {found.id} has ended")
    adapter, is_connected = (await agent.scheduler()).adapter, False

    async def receive() -> bytes:
        message = await socket.receive()
        return bytes(message.data) if message.type is WSMsgType.BINARY else b""

    async def send(data: bytes) -> None:
        nonlocal is_connected
        is_connected = True
        with suppress(ConnectionError):  # `receive` notices that the client has gone.
            await socket.send_bytes(data)

    async with task_group() as group:
        watching = group.create_task(_watch(daemon, caller, found, attempt))
        try:
            await run_relay(agent.login, adapter, allocation, attempt, directory, receive, send)
            problem = "the process there was ended"
        except UnavailableError as error:
            problem = str(error)
        # A client that is done closes the socket, and one that is not is told why the relay has ended.
        with suppress(TimeoutError):
            async with asyncio.timeout(END_NOTICE_S if is_connected else 0):
                while await receive():
                    pass
        watching.cancel()
    what = "lost the connection to" if is_connected else "cannot get into"
    raise UnavailableError(f"{what} job {found.id} on {attempt.host} at {site}: {problem}")


async def _once_running(daemon: Daemon, caller: Caller, found: Found, socket: web.WebSocketResponse) -> Found:
    job, told = found.id, False
    with daemon.loop.notifier.subscribe([job.number]) as subscription:
        while not _is_reachable(found := await find_own(daemon, caller, str(job))):
            if found.state in (State.HELD, State.SUSPENDED):
                verb = "release" if found.state is State.HELD else "resume"
                raise WrongStateError(f"job {job} is {found.state}; run `broker {verb} {job}` first")
            if found.state not in (State.WAITING, *ON_THE_WAY, State.RUNNING):
                raise WrongStateError(f"job {job} has ended, so nothing of it runs; see `broker show {job}`")
            if not told and found.state is not State.RUNNING:
                told, note = True, f"job {job} is {found.state}; waiting for it to start"
                await socket.send_bytes(Frame(Kind.NOTE, payload=note.encode()).encode())
            await subscription.wait(ACCESS_CHECK_S)
    return found


def _is_reachable(found: Found) -> bool:
    return found.state is State.RUNNING and bool(
        found.jobs[0].attempt.host and found.jobs[0].attempt.native_id
    )


async def _watch(daemon: Daemon, caller: Caller, found: Found, attempt: Attempt) -> None:
    """Raise an error when the attempt ends, or when its owner loses the right to its login."""
    job = found.id
    with daemon.loop.notifier.subscribe([job.number]) as subscription:
        while True:
            [found] = await daemon.store.read(queries.find, [job])
            if found.state not in STARTED or found.jobs[0].attempt.place != attempt.place:
                raise WrongStateError(f"job {job} is no longer running; see `broker show {job}`")
            if not daemon.agents[attempt.site].settings.admits(caller.name):
                raise ForbiddenError(
                    f"you may no longer use {site_name_of(attempt.site)}; ask an administrator"
                )
            await subscription.wait(ACCESS_CHECK_S)
