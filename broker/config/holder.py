"""Read the `holder` file, which names the daemon that owns a state directory."""

import os
from functools import cache
from typing import NamedTuple


class Holder(NamedTuple):
    host: str
    pid: str

    @property
    def is_elsewhere(self) -> bool:
        return self.host != os.uname().nodename

    def refusal(self, state: str) -> str:
        return (
            f"the daemon of {state} runs on {self.host} (process {self.pid}), and answers only there; "
            f"work on {self.host}, or run `broker stop` there. If that machine is down or the process is "
            f"gone, `broker stop --gone {self.host}` lets a daemon start here"
        )


@cache
def this_process() -> Holder:
    """The result is cached, so that it stays the same if the machine is renamed."""
    return Holder(os.uname().nodename, str(os.getpid()))


def holder_path(state: str) -> str:
    return os.path.join(state, "holder")


def read_holder(state: str) -> Holder | None:
    try:
        with open(holder_path(state), errors="replace") as file:
            host, _, pid = file.read().strip().partition("\n")
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Holder(host or "unknown", pid or "unknown")
