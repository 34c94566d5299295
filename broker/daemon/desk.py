"""One user's end of the work: their files, keys, URLs and hooks.

An errand is a function at the top of a module, with type hints. A personal daemon runs it itself, and a
shared service has it run by the user's worker. It is given only what that user may know, and its result is
only as true as that user wants it to be.
"""

from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, Protocol, TypeVar, TypeVarTuple

from broker.daemon.depot import Depot
from broker.daemon.threads import in_thread
from broker.remote.login import Login

T = TypeVar("T")
P = ParamSpec("P")
Arguments = TypeVarTuple("Arguments")


class Deputy(Protocol):
    """Runs errands as one user. Their arguments are positional, and may be coroutine functions."""

    directory: str
    depot: Depot  # to name paths by

    async def run(
        self, errand: Callable[Concatenate["Desk", P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    async def in_thread(self, errand: Callable[[*Arguments], T], *arguments: *Arguments) -> T: ...

    async def briefly(self, errand: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """For one that is not worth a thread."""


class Desk:
    def __init__(self, directory: str, login_of: Callable[[str], Login]) -> None:
        self.directory, self.login_of = directory, login_of
        self.depot = Depot(f"{directory}/depot")

    async def run(
        self, errand: Callable[Concatenate["Desk", P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await errand(self, *args, **kwargs)

    async def in_thread(self, errand: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await in_thread(errand, *arguments)

    async def briefly(self, errand: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return errand(*arguments)
