"""Runs uv, micromamba and skopeo at the gateway, in directories that do not outlive their use."""

import asyncio
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from uv import find_uv_bin

from broker.environments.lock import without_credentials
from broker.model.errors import InvalidError, UnavailableError
from broker.staging.executor import LocalExecutor
from broker.staging.threads import in_thread
from broker.staging.urls import without_password

MOST_LINES = 25

_HOW_TO_INSTALL = {
    "uv": "it comes with broker, so install broker again",
    "micromamba": "--python and --conda need it; see https://mamba.readthedocs.io for how to install it",
    "skopeo": "docker:// needs it; install it from your system's packages or from conda-forge",
}
_PASSING_FAULT = re.compile(
    r"dns error|could(n't| not) (resolve host|connect)|connection (refused|reset)|timed out"
    r"|timeout was reached|no such host|service unavailable|bad gateway|too ?many ?requests"
    r"|no space left|quota exceeded",
    re.IGNORECASE,
)
# The tool and its children end when the standard input closes, which it also does if the daemon is killed.
_END_WITH_CALLER = 'exec 3<&0; (read -r _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


class ToolError(InvalidError):
    """A tool has refused its work, and would do so again."""


async def run_tool(
    name: str, *arguments: str | Path, cwd: str | Path, variables: Mapping[str, str] = {}
) -> bytes:
    """Return the tool's output. An error has the tool's own message."""
    status, output, errors = await try_tool(name, *arguments, cwd=cwd, variables=variables)
    if status:
        raise failure(name, errors or f"it ended with status {status}")
    return output


async def try_tool(
    name: str, *arguments: str | Path, cwd: str | Path, variables: Mapping[str, str]
) -> tuple[int, bytes, str]:
    program = await in_thread(_find, name)
    reading, writing = os.pipe()
    with open(reading) as theirs, open(writing, "w") as ours:
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _END_WITH_CALLER, name, program, *arguments),
            stdin=theirs,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd=cwd,
            env={**os.environ, "NO_COLOR": "1", **variables},
            start_new_session=True,
        )
        try:
            output, errors = await process.communicate()
        finally:
            ours.close()
            status = await process.wait()
    return status, output, errors.decode(errors="replace")


def failure(tool: str, said: str) -> ToolError | UnavailableError:
    lines = list(dict.fromkeys(without_password(without_credentials(said)).strip().splitlines()))[
        -MOST_LINES:
    ]
    message = f"{tool} says:\n" + "\n".join(f"  {line}" for line in lines)
    return error_for(message, said)


def error_for(message: str, cause: str) -> ToolError | UnavailableError:
    """A fault of the network or a full disk may pass, so the work is worth another try."""
    return UnavailableError(message) if _PASSING_FAULT.search(cause) else ToolError(message)


def _find(name: str) -> str:
    if name == "uv":
        with suppress(FileNotFoundError):
            return find_uv_bin()
    # Micromamba's installer puts it into ~/.local/bin, which a daemon's PATH often lacks.
    path = os.pathsep.join([*os.get_exec_path(), os.path.expanduser("~/.local/bin")])
    if not (found := shutil.which(name, path=path)):
        raise InvalidError(
            f"the gateway has no {name} on the daemon's PATH or in ~/.local/bin: {_HOW_TO_INSTALL[name]}"
        )
    return found


def state_directory(executor: LocalExecutor) -> Path:
    return Path(executor.directory, "environments")


@asynccontextmanager
async def scratch_directory(executor: LocalExecutor) -> AsyncIterator[Path]:
    cleanup = ExitStack()
    try:
        yield await in_thread(_make_scratch, state_directory(executor), cleanup)
    finally:
        await in_thread(cleanup.close)


async def remove_leftovers(executor: LocalExecutor) -> None:
    with suppress(OSError):
        if await in_thread(lambda: any(state_directory(executor).glob("scratch-*"))):
            async with scratch_directory(executor):
                pass


def _make_scratch(state: Path, cleanup: ExitStack) -> Path:
    """Whoever finds the lock free removes what a killed daemon has left."""
    state.mkdir(0o700, parents=True, exist_ok=True)
    lock = cleanup.enter_context((state / "scratch.lock").open("a+"))
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for left in state.glob("scratch-*"):
            shutil.rmtree(left, ignore_errors=True)
    fcntl.flock(lock, fcntl.LOCK_SH)
    made = tempfile.TemporaryDirectory(prefix="scratch-", dir=state.resolve(), ignore_cleanup_errors=True)
    return Path(cleanup.enter_context(made))
