"""Decide whether the command's own standard input becomes the job's.

A job starts later and elsewhere, so its input must be complete at the submit. Input that belongs to the
calling script, as in `while read`, is never taken, and a pipe that was merely inherited is never waited for.
"""

import glob
import os
import select
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from msgspec.structs import replace

from broker.cli.command import Args
from broker.cli.output import complain, warn
from broker.client.connection import Connection
from broker.model.errors import InvalidError
from broker.model.spec import JobSpec, Stream
from broker.model.units import MIB, format_size

MOST_PIPED = 256 * MIB
_QUIET_S = 3  # After this long, a terminal is told that the command waits for input.
_OWN_NAMES = ("-", "/dev/stdin")
_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "csh", "tcsh", "fish", "busybox")


def with_input_to_submit(
    args: Args, specs: list[JobSpec], connection: Connection
) -> AbstractContextManager[list[JobSpec]]:
    """A remote client uploads its inputs, so a copy will do where macOS cannot name a redirected file."""
    if connection.gateway and _kind() == stat.S_IFREG:
        return with_piped_input(args, specs, connection)
    return nullcontext(with_redirected_input(args, specs))


def with_redirected_input(args: Args, specs: list[JobSpec]) -> list[JobSpec]:
    """`submit` takes a redirected file but no pipe, because its copy of a pipe would not outlast it."""
    if _should_send(args, specs) and (path := _path_of_file()):
        return _with_stdin(specs, path)
    if _is_asked_for(specs):
        raise InvalidError("a submit cannot take a pipe; save it to a file for --stdin, or use `broker run`")
    if _is_unclaimed(args, specs) and (_is_unread() or _is_own_pipe()):
        _warn_unsent("save it to a file for --stdin")
    return specs


@contextmanager
def with_piped_input(args: Args, specs: list[JobSpec], connection: Connection) -> Iterator[list[JobSpec]]:
    """`run` also takes a pipe, whose contents it copies to a file that lasts as long as the block."""
    if not _should_send(args, specs):
        yield specs
        if _is_unclaimed(args, specs) and _is_unread():
            _warn_unsent("add `--stdin -`")
    elif path := _path_of_file():
        yield _with_stdin(specs, path)
    else:
        with _copy(connection) as path:
            yield _with_stdin(specs, path) if os.path.getsize(path) or _is_asked_for(specs) else specs


def _is_asked_for(specs: list[JobSpec]) -> bool:
    return any(map(_names_own_input, specs))


def _names_own_input(spec: JobSpec) -> bool:
    return bool(spec.stdin and not spec.stdin.at_site and spec.stdin.path in _OWN_NAMES)


def _is_unclaimed(args: Args, specs: list[JobSpec]) -> bool:
    """Check that the command line neither gives the jobs another input nor has read this one as a file."""
    is_read = any(name.startswith("/dev/stdin") for name in (args.file or "", *(args.each or ())))
    return not is_read and not all(spec.stdin for spec in specs)


def _should_send(args: Args, specs: list[JobSpec]) -> bool:
    if _is_asked_for(specs):
        return True
    if len(specs) > 1 or not _is_unclaimed(args, specs):
        return False
    if _kind() == stat.S_IFREG:
        return _is_unread()
    return _is_own_pipe() or (_is_unread() and not _belongs_to_script())


def _with_stdin(specs: list[JobSpec], path: str) -> list[JobSpec]:
    is_for_all = not _is_asked_for(specs)
    return [
        replace(each, stdin=Stream(path)) if is_for_all or _names_own_input(each) else each for each in specs
    ]


def _warn_unsent(remedy: str) -> None:
    warn(f"standard input was not sent to the job; {remedy} to send it, or add </dev/null to silence this")


def _kind() -> int | None:
    try:
        return stat.S_IFMT(os.fstat(0).st_mode)
    except OSError:
        return None


def _is_unread() -> bool:
    """Check that data is there now. A file that has been read in part belongs to its reader."""
    if (kind := _kind()) == stat.S_IFREG:
        return os.lseek(0, 0, os.SEEK_CUR) == 0 < os.fstat(0).st_size
    if kind not in (stat.S_IFIFO, stat.S_IFSOCK):
        return False
    import fcntl
    import termios

    with suppress(OSError):
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def _is_same(path: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.stat(path), os.fstat(0))
    return False


def _is_own_pipe() -> bool:
    """Recognise a pipe that was made for this command: the shell keeps neither of its ends open."""
    if _kind() != stat.S_IFIFO:
        return False
    descriptors = glob.glob(f"/proc/{os.getppid()}/fd/*")
    return any(map(os.path.exists, descriptors)) and not any(map(_is_same, descriptors))


def _belongs_to_script() -> bool:
    with suppress(OSError):
        program = os.path.basename(os.readlink(f"/proc/{os.getppid()}/exe")).rstrip("0123456789.-")
        return program in _SHELLS and _is_same(f"/proc/{os.getppid()}/fd/0")
    return False


def _path_of_file() -> str | None:
    """Return the redirected file's path, unless it has braces, which would be taken for placeholders."""
    if _kind() != stat.S_IFREG or not _is_unread():
        return None
    path = os.path.realpath("/proc/self/fd/0")
    return path if _is_same(path) and path.isprintable() and "{" not in path else None


@contextmanager
def _copy(connection: Connection) -> Iterator[str]:
    """Copy the input to a file outside /tmp, because a service may have a private /tmp."""
    import tempfile

    directory = os.path.dirname(connection.paths.state)
    if connection.paths.are_shared:
        directory = os.path.expanduser("~/.local/state/broker")
    os.makedirs(directory, mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile(prefix="stdin-", dir=directory) as file:
        is_told = not os.isatty(2)
        while True:
            if not select.select([0], [], [], None if is_told else _QUIET_S)[0]:
                complain("waiting for the end of standard input, which the job will read")
                is_told = True
            elif not file.write(os.read(0, MIB)):
                break
            elif file.tell() > MOST_PIPED:
                raise InvalidError(
                    f"more than {format_size(MOST_PIPED)} was piped in; save it to a file for --stdin"
                )
        file.flush()
        yield file.name
