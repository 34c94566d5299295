"""Run the work that needs one user's rights: their files, keys, URLs and hooks.

A task is a function at the top of a module, with type hints. A personal daemon runs it itself, and a
shared service has it run by the user's worker. It is given only what that user may know, and its result is
only as true as that user wants it to be.
"""

from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, Protocol, TypeVar, TypeVarTuple

from broker.model.views import SnapshotProgress
from broker.remote.login import Login, LoginError
from broker.staging.threads import in_thread
from broker.staging.url_buffer import UrlBuffer
from broker.staging.user_store import URL_BUFFER, UserStore


class PeerLostError(LoginError):
    """A user's worker has ended, or could not be started."""


T = TypeVar("T")
P = ParamSpec("P")
Arguments = TypeVarTuple("Arguments")


class UserExecutor(Protocol):
    """An executor runs tasks as one user. Their arguments are positional, and may be coroutine functions."""

    directory: str
    url_buffer: UrlBuffer

    async def run(
        self,
        task: Callable[Concatenate["LocalExecutor", P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...

    async def in_thread(self, task: Callable[[*Arguments], T], *arguments: *Arguments) -> T: ...


class LocalExecutor:
    def __init__(self, directory: str, installation: str, login_of: Callable[[str], Login]) -> None:
        self.directory, self.login_of = directory, login_of
        self.url_buffer = UrlBuffer(f"{directory}/{URL_BUFFER}")
        # Job ids mean something only within one installation, and a directory may outlive its database.
        self.store = UserStore(directory, f"snapshots/{installation}")
        self.submits: dict[str, SnapshotProgress] = {}  # These are the submits under way, by their keys.

    async def run(
        self,
        task: Callable[Concatenate["LocalExecutor", P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        return await task(self, *args, **kwargs)

    async def in_thread(self, task: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await in_thread(task, *arguments)
