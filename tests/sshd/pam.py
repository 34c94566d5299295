"""The password and one-time codes that an `Sshd(pam=...)` accepts, and a count of the tries."""

import fcntl
import secrets
import subprocess

from tests.sshd.server import BASE

_DIRECTORY = BASE / "secrets"


class Secrets:
    """PAM's files are one set for the machine, so tests take turns."""

    def __init__(self, user):
        self.password = f"pä$$ {secrets.token_hex(8)}"
        self._user = user
        self._seed = secrets.token_hex(20)

    def __enter__(self):
        self._lock = (_DIRECTORY / "lock").open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        (_DIRECTORY / "password").write_text(self.password)
        (_DIRECTORY / "tries").write_text("")
        (_DIRECTORY / "users.oath").write_text(f"HOTP {self._user} - {self._seed}\n")
        return self

    def __exit__(self, *_):
        self._lock.close()

    @property
    def tries(self):
        """Passwords that reached PAM, right or wrong."""
        return len((_DIRECTORY / "tries").read_text().split())

    def code(self, counter=0):
        return subprocess.check_output(["oathtool", "-c", str(counter), self._seed], text=True).strip()
