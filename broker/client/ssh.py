"""Reach the daemon at a gateway through the user's own `ssh`. One login serves many commands."""

import fcntl
import hashlib
import os
import re
import shutil
import stat
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from broker.model.errors import BrokerError, ForbiddenError, InvalidError, UnavailableError

_URL = re.compile(
    r"(?P<url>ssh://(?:(?P<user>\w[\w.@+-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<address>[0-9a-fA-F:.]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?)(?:/|/(?P<in_home>~(?:/[\w.@+-]+)+)|(?P<path>(?:/[\w.@+-]+)+))?"
)
# These overrule what a user has configured for interactive logins, and make `ssh` notice a dead link.
_SETTINGS = (
    *("RemoteCommand=none", "RequestTTY=no", "ClearAllForwardings=yes", "ForwardX11=no"),
    *("ConnectTimeout=30", "ServerAliveInterval=15", "ServerAliveCountMax=3"),
)
_SSH_FAILED = 255
_REFUSALS = re.compile(r"Permission denied|Host key verification failed|Too many authentication failures")
_LONGEST_PARENT = 50  # macOS allows 103 bytes for a socket's path, to which `ssh` adds 17 while it binds.


class SshEndpoint:
    def __init__(self, url: str) -> None:
        if not (found := _URL.fullmatch(url.strip())) or not 0 < int(found["port"] or 22) < 2**16:
            raise InvalidError(f"BROKER_URL is {url!r}; write ssh://[USER@]HOST[:PORT], or unset it")
        self.url, self._typed = found["url"], found[0]
        self.program = found["in_home"] or found["path"] or "broker"
        self.refusal: BrokerError | None = None  # While this is set, it is raised instead of a login.
        user, port = found["user"], found["port"]
        self._destination = [*(("-l", user) if user else ()), *(("-p", port) if port else ())]
        self._destination += ["--", found["host"] or found["address"]]

    @property
    def bridge_command(self) -> str:
        """Every login shell reads this alike. pipx and uv install into a directory that few PATHs have."""
        return f"""exec sh -c 'PATH="$PATH:$HOME/.local/bin"; exec {self.program} bridge'"""

    @property
    def log(self) -> str:
        return f"{self._stem}.log"

    def socket(self, *, autostart: bool) -> str:
        """A connection to one of the tunnel's two sockets starts the daemon if none runs."""
        return f"{self._stem}.{'auto' if autostart else 'api'}"

    def ssh(self, *options: str, run: str | None = None) -> list[str]:
        settings = (f"-o{each}" for each in _SETTINGS)
        return ["ssh", *options, *settings, *self._destination, *([run] if run else [])]

    def log_in(self, is_open: Callable[[], bool]) -> None:
        """Return once the tunnel listens. A lock lets only one of several commands log in."""
        if not shutil.which("ssh"):
            raise InvalidError(
                f"BROKER_URL is {self.url}, but there is no `ssh` on the PATH; install OpenSSH"
            )
        with open(f"{self._stem}.lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if is_open():
                return
            if self.refusal:
                raise self.refusal.with_traceback(None)
            # A connection that the user's own config shares has been authenticated already.
            self._start_tunnel([] if self._tell_master("check") else self._authenticate())

    def log_out(self) -> None:
        for autostart in (True, False):
            with suppress(FileNotFoundError):
                os.unlink(self.socket(autostart=autostart))
        if os.path.exists(f"{self._stem}.ssh"):
            self._tell_master("exit", *self._control)

    @property
    def _control(self) -> list[str]:
        return ["-S", f"{self._stem}.ssh".replace("%", "%%")]

    def _tell_master(self, command: str, *control: str) -> bool:
        words = self.ssh(*control, "-O", command)
        return not subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True).returncode

    def _authenticate(self) -> list[str]:
        """Log in while `ssh` has the terminal for its prompts. Return the options that reuse the login."""
        command = self.ssh(*self._control, "-oControlMaster=auto", "-oControlPersist=60", run="exit")
        # A jump host's `ssh` stays in this process group, and must outlast a later Ctrl-C.
        command = ["sh", "-c", 'trap "" INT HUP; exec "$@"', "sh", *command]
        null, said = subprocess.DEVNULL, ""
        with subprocess.Popen(command, stdin=null, stdout=null, stderr=subprocess.PIPE) as ssh:
            try:
                for line in ssh.stderr or ():
                    said += line.decode(errors="replace")
                    if os.isatty(2):  # A second factor's instructions come this way.
                        os.write(2, line)
                ssh.wait()
            finally:
                ssh.terminate()
        if ssh.returncode == _SSH_FAILED:
            raise self._failure(said)
        return [*self._control, "-oControlMaster=no"]

    def _failure(self, said: str) -> BrokerError:
        reason = said.strip().rpartition("\n")[2]
        check = " ".join(word for word in ("ssh", *self._destination) if word != "--")
        if _REFUSALS.search(said):
            # A program does not try again, because repeated failures could lock the account.
            self.refusal = ForbiddenError(
                f"cannot log in to {self.url} ({reason}); check that `{check}` works, and if it asks "
                "for a password, run `broker ps` in a terminal"
            )
            return self.refusal
        return UnavailableError(
            f"cannot reach {self.url} ({reason}); any jobs there go on. Check the network, and `{check}`"
        )

    def _start_tunnel(self, control: list[str]) -> None:
        with open(self.log, "wb") as log:
            tunnel = subprocess.Popen(
                [sys.executable, "-P", "-m", "broker.client.tunnel", self._typed, *control],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )
        threading.Thread(target=tunnel.wait, daemon=True).start()
        assert tunnel.stdout
        with tunnel.stdout:
            if problem := tunnel.stdout.read().decode(errors="replace").strip():
                raise UnavailableError(problem)

    @cached_property
    def _stem(self) -> str:
        """The sockets are not under the home directory, which may be deep, or shared with other machines."""
        parents = (os.environ.get(name, "") for name in ("XDG_RUNTIME_DIR", "TMPDIR"))
        usable = (
            each
            for each in parents
            if os.path.isabs(each) and len(os.fsencode(each)) <= _LONGEST_PARENT and os.access(each, os.W_OK)
        )
        directory = os.path.join(next(usable, "/tmp"), f"broker-{os.geteuid()}")
        try:
            with suppress(FileExistsError):
                os.mkdir(directory, 0o700)
            status = os.lstat(directory)
        except OSError as error:
            raise UnavailableError(f"cannot make {directory} ({error.strerror}); set TMPDIR") from None
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise ForbiddenError(f"{directory} is not a private directory of yours; remove it, or set TMPDIR")
        return f"{directory}/{hashlib.sha256(self.url.encode()).hexdigest()[:12]}"
