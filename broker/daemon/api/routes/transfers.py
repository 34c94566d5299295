"""Routes that carry a remote client's inputs to the gateway, and its results back, in pieces of tar."""

from typing import Annotated

from msgspec import Meta

from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.errors import InvalidError, NotFoundError, WrongStateError
from broker.staging import client_files

routes = Routes()

Offset = Annotated[int, Meta(ge=0, lt=2**60)]


@routes.post("/v1/luggage/{name}")
async def create_luggage(daemon: Daemon, caller: Caller, name: str) -> str:
    """Make a directory, named by 32 random hexadecimal digits. Returns where the files will lie."""
    _most_bytes(daemon)
    await daemon.executor(caller).in_thread(client_files.create, place := _place(caller, name))
    return f"{place}/files"


@routes.post("/v1/luggage/{name}/inputs")
async def add_inputs(daemon: Daemon, caller: Caller, name: str, body: bytes, offset: Offset = 0) -> None:
    """One piece of a tar archive of files and directories."""
    if offset + len(body) > (most := _most_bytes(daemon)):
        raise InvalidError(f"the inputs are over {most:,} bytes (`max_upload`); name large ones by URL")
    await daemon.executor(caller).in_thread(client_files.write, _place(caller, name), offset, body)


@routes.post("/v1/luggage/{name}/unpack")
async def unpack_inputs(daemon: Daemon, caller: Caller, name: str, directory: str = "") -> None:
    """Unpack the inputs. The results will be what changes under `directory` of the archive."""
    await daemon.executor(caller).in_thread(
        client_files.unpack, _place(caller, name), directory, _most_bytes(daemon)
    )


@routes.post("/v1/luggage/{name}/pack")
async def pack_results(daemon: Daemon, caller: Caller, name: str) -> int:
    """Make a tar archive of the results, once all the jobs have ended. Returns its size."""
    return await daemon.executor(caller).in_thread(
        client_files.pack_results, _idle_place(daemon, caller, name)
    )


@routes.get("/v1/luggage/{name}/results")
async def read_results(daemon: Daemon, caller: Caller, name: str, offset: Offset = 0) -> bytes:
    """One piece of that archive."""
    return await daemon.executor(caller).in_thread(client_files.read, _place(caller, name), offset)


@routes.post("/v1/luggage/{name}/remove")
async def remove_luggage(daemon: Daemon, caller: Caller, name: str) -> None:
    """Remove the directory, unless a job still needs it."""
    await daemon.executor(caller).in_thread(client_files.remove, _idle_place(daemon, caller, name))


def _most_bytes(daemon: Daemon) -> int:
    if not (remote := daemon.settings.remote):
        raise NotFoundError("this daemon takes no luggage, since its config has no [remote]")
    return remote.max_upload


def _place(caller: Caller, name: str) -> str:
    return client_files.directory_of(caller.home, name)


def _idle_place(daemon: Daemon, caller: Caller, name: str) -> str:
    place = _place(caller, name)
    for each in daemon.loop.queries.submissions():
        if each.is_live and each.owner == caller.name and each.spec.directory.startswith(place):
            number = each.number
            raise WrongStateError(f"job {number} has not ended; `broker wait {number}` brings the results")
    return place
