"""Routes that carry a remote client's inputs to the gateway, and its results back, in pieces."""

from typing import Annotated

from msgspec import Meta

from broker.config.tables import MAX_UPLOAD
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.errors import InvalidError, WrongStateError
from broker.model.units import KIB, format_size
from broker.model.views import MAX_FILES
from broker.staging import client_files
from broker.store import queries

routes = Routes()

Offset = Annotated[int, Meta(ge=0, lt=2**60)]
Key = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00]*$")]

_LARGEST_MANIFEST = MAX_FILES * KIB
_MOST_NAMED = 10


@routes.post("/v1/luggage/{name}")
async def create_luggage(daemon: Daemon, caller: Caller, name: str, key: Key | None = None) -> str:
    """Make a directory, named by 32 random hexadecimal digits. Returns where the files will lie.

    `key` is that of the submit. With a key, the request is refused while too many results wait for a fetch.
    """
    place = _place(caller, name)
    if key is not None:
        await _check_unfetched(daemon, caller)
    await daemon.executor(caller).in_thread(client_files.create, place, daemon.installation, key or "")
    return f"{place}/files"


@routes.post("/v1/luggage/{name}/manifest")
async def add_manifest(daemon: Daemon, caller: Caller, name: str, body: bytes, offset: Offset = 0) -> None:
    """One piece of a JSON list, which has [path, BLAKE3 digest, size, mode, mtime in ns] for each file."""
    if offset + len(body) > _LARGEST_MANIFEST:
        raise InvalidError(f"the manifest is over {format_size(_LARGEST_MANIFEST)}; send fewer files")
    place = _place(caller, name)
    await daemon.executor(caller).in_thread(client_files.write, place, "manifest.json", offset, body)


@routes.post("/v1/luggage/{name}/match")
async def match_manifest(daemon: Daemon, caller: Caller, name: str) -> list[str]:
    """Take the manifest's files from earlier uploads. Returns the digests that the archive must bring."""
    place = _place(caller, name)
    return await daemon.executor(caller).in_thread(client_files.match, place, _most_bytes(daemon))


@routes.post("/v1/luggage/{name}/inputs")
async def add_inputs(daemon: Daemon, caller: Caller, name: str, body: bytes, offset: Offset = 0) -> None:
    """One piece of a tar archive of files and directories."""
    if offset + len(body) > (most := _most_bytes(daemon)):
        raise InvalidError(f"the inputs are over {most:,} bytes (`max_upload`); name large ones by URL")
    place = _place(caller, name)
    await daemon.executor(caller).in_thread(client_files.write, place, "inputs.tar", offset, body)


@routes.post("/v1/luggage/{name}/unpack")
async def unpack_inputs(daemon: Daemon, caller: Caller, name: str, directory: str = "") -> None:
    """Unpack the inputs. The results will be what changes under `directory` of the archive."""
    await daemon.executor(caller).in_thread(
        client_files.unpack, _place(caller, name), directory, _most_bytes(daemon)
    )


@routes.post("/v1/luggage/{name}/pack")
async def pack_results(
    daemon: Daemon, caller: Caller, name: str, directory: str = "", stem: tuple[str, ...] = ()
) -> int:
    """Make a tar archive of the results, once all the jobs have ended. Returns its size.

    With `stem`, it takes only the files STEM.* of `directory`, and jobs may still run.
    """
    executor = daemon.executor(caller)
    if stem:
        return await executor.in_thread(client_files.pack_files, _place(caller, name), directory, stem)
    return await executor.in_thread(client_files.pack_results, _idle_place(daemon, caller, name))


@routes.get("/v1/luggage/{name}/results")
async def read_results(daemon: Daemon, caller: Caller, name: str, offset: Offset = 0) -> bytes:
    """One piece of that archive."""
    return await daemon.executor(caller).in_thread(client_files.read, _place(caller, name), offset)


@routes.post("/v1/luggage/{name}/fetched")
async def confirm_fetch(daemon: Daemon, caller: Caller, name: str) -> None:
    """Say that the results are safe at the client. The directory then stays only while there is room."""
    executor, place = daemon.executor(caller), _place(caller, name)
    await executor.in_thread(client_files.mark_fetched, place, daemon.installation)
    await daemon.uploads.review(caller, measures=False)


@routes.post("/v1/luggage/{name}/remove")
async def remove_luggage(daemon: Daemon, caller: Caller, name: str, unused: bool = False) -> None:
    """Remove the directory, unless a job still needs it. With `unused`, it also stays if it has results."""
    await daemon.executor(caller).in_thread(client_files.remove, _idle_place(daemon, caller, name), unused)


async def _check_unfetched(daemon: Daemon, caller: Caller) -> None:
    if not (excess := await daemon.uploads.excess(caller)):
        return
    keys = [key for _, key in excess[:_MOST_NAMED]]
    jobs = [job for key in keys for job in (await daemon.store.read(queries.by_key, caller.name, key))[-1:]]
    raise WrongStateError(
        f"your ended jobs have {format_size(sum(size for size, _ in excess))} waiting at the gateway, and "
        f"`unfetched` allows {format_size(daemon.settings.files.unfetched)}; first bring the largest with "
        f"`broker fetch {' '.join(map(str, jobs)) or 'ID'}`"
    )


def _most_bytes(daemon: Daemon) -> int:
    return remote.max_upload if (remote := daemon.settings.remote) else MAX_UPLOAD


def _place(caller: Caller, name: str) -> str:
    return client_files.directory_of(caller.home, name)


def _idle_place(daemon: Daemon, caller: Caller, name: str) -> str:
    place = _place(caller, name)
    for each in daemon.loop.queries.submissions():
        if each.is_live and each.owner == caller.name and each.spec.directory.startswith(place):
            number = each.number
            raise WrongStateError(f"job {number} has not ended; `broker wait {number}` brings the results")
    return place
