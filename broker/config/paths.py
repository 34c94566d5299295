"""Locate the config, the state and the socket. Every command imports this, so it must import little."""

import os

from broker.model.errors import InvalidError

SYSTEM_CONFIG, SYSTEM_SOCKET = "/etc/broker/broker.toml", "/run/broker/broker.sock"
_OPEN_SOCKET = 0o140666
_LONGEST_SOCKET_PATH = 100  # `sun_path` holds 104 bytes on BSD and 108 on Linux.


class Paths:
    """These are the absolute paths of one installation. None of them need exist yet."""

    def __init__(self, config: str, state: str, socket: str, log: str) -> None:
        self.config = config
        self.state = state
        self.socket = socket  # This may be too long to bind or connect to, so use SocketAddress.
        self.log = log

    @property
    def are_shared(self) -> bool:
        """Recognise a shared service by its socket, which root owns, all may use, and a stop leaves."""
        try:
            status = os.stat(self.socket)
        except OSError:
            return self.socket == SYSTEM_SOCKET
        return self.socket == SYSTEM_SOCKET or (status.st_uid, status.st_mode) == (0, _OPEN_SOCKET)


def locate(*, personal: bool = False) -> Paths:
    """The socket lies beside the state, because cron jobs have no XDG_RUNTIME_DIR.

    With `personal`, the paths are the user's own even if this machine has a shared service.
    """
    if home := os.environ.get("BROKER_HOME"):
        config_dir = data_dir = os.path.abspath(os.path.expanduser(home))
    else:
        config_dir = _xdg("XDG_CONFIG_HOME", "~/.config")
        data_dir = _xdg("XDG_STATE_HOME", "~/.local/state")
        has_service = os.path.exists(SYSTEM_SOCKET) or (os.geteuid() == 0 and os.path.exists(SYSTEM_CONFIG))
        if has_service and not personal and not os.path.exists(os.path.join(config_dir, "broker.toml")):
            return Paths(SYSTEM_CONFIG, "/var/lib/broker", SYSTEM_SOCKET, "`journalctl -u broker`")
    return Paths(
        config=os.path.join(config_dir, "broker.toml"),
        state=os.path.join(data_dir, "state"),
        socket=os.path.join(data_dir, "broker.sock"),
        log=os.path.join(data_dir, "broker.log"),
    )


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise InvalidError(
            "the current directory has been deleted, so results would have nowhere to go; cd to another"
        ) from None


def absolute(directory: str) -> str:
    if os.path.isabs(directory):
        return directory
    return os.path.normpath(os.path.join(current_directory(), directory))


def _xdg(variable: str, default: str) -> str:
    base = os.environ.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser(default), "broker")


class SocketAddress:
    """Give a Unix socket a name that fits `sun_path`, however deep its directory is.

    The name is valid only inside the `with` block. A missing directory raises FileNotFoundError.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._directory: int | None = None

    def __enter__(self) -> str:
        if len(os.fsencode(self._path)) <= _LONGEST_SOCKET_PATH:
            return self._path
        directory, name = os.path.split(self._path)
        self._directory = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        return f"/proc/self/fd/{self._directory}/{name}"

    def __exit__(self, *_: object) -> None:
        if self._directory is not None:
            os.close(self._directory)
            self._directory = None
