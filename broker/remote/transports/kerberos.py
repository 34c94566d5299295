"""Reads the Kerberos ticket cache with `klist`, since a cache may be a file, a kernel keyring or a server."""

import os
import shlex
import subprocess
import time

_KLIST_TIMEOUT_S = 5
_CHECK_EVERY_S = 5


class TicketWatch:
    """Notices a new ticket. Create it just before the login that it is to judge. Its calls block."""

    def __init__(self) -> None:
        self.tickets = _granting_tickets()
        self._checked_at = time.monotonic()
        self._has_changed = False

    def changed(self) -> bool:
        if not self._has_changed and time.monotonic() > self._checked_at + _CHECK_EVERY_S:
            # A login adds the tickets of other realms, which are no reason to try again.
            self._has_changed = _granting_tickets()[:1] != self.tickets[:1] and has_valid_ticket()
            self._checked_at = time.monotonic()
        return self._has_changed

    def advice(self) -> str:
        if has_valid_ticket():
            return "the site did not accept your Kerberos ticket"
        # Many systems give each session a cache of its own, and the daemon keeps the one that it began with.
        cache = os.environ.get("KRB5CCNAME")
        kinit = f"`{shlex.join(['kinit', '-c', cache])}`" if cache else "`kinit` without KRB5CCNAME"
        problem = "your Kerberos ticket has expired" if self.tickets else "you have no Kerberos ticket"
        return f"{problem}, so run {kinit}"


def has_valid_ticket() -> bool:
    return _klist("-s") is not None


def _granting_tickets() -> list[bytes]:
    """Return the lines that list ticket-granting tickets with their times, expired ones included."""
    return [line for line in (_klist() or b"").splitlines() if b"krbtgt/" in line]


def _klist(*options: str) -> bytes | None:
    try:
        return subprocess.run(
            ["klist", *options],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_KLIST_TIMEOUT_S,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
