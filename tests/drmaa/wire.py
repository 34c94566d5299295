"""A binding in a few lines, which can also repeat a call as if its reply had been lost."""

import secrets
import socket

from broker.config.paths import SocketAddress

ALL, ANY = "DRMAA_JOB_IDS_SESSION_ALL", "DRMAA_JOB_IDS_SESSION_ANY"
SUSPEND, RESUME, HOLD, RELEASE, TERMINATE = range(5)


def counted(values):
    return [len(values), *values]


def post(broker, target, body):
    with socket.socket(socket.AF_UNIX) as peer, SocketAddress(broker.paths.socket) as address:
        peer.connect(address)
        peer.sendall(
            f"POST /v1/drmaa/{target} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        )
        number, *fields, _ = peer.makefile("rb").read().partition(b"\r\n\r\n")[2].decode().split("\0")
    return int(number), fields


class Session:
    def __init__(self, broker, contact=""):
        broker.client.connection.ensure_daemon()
        self.broker, self.handle = broker, ""
        self.handle, self.contact = self("init", contact)

    def attempt(self, name, *arguments):
        fields = [secrets.token_hex(16), self.handle, *arguments]
        self.last = name, "".join(f"{field}\0" for field in fields).encode(errors="surrogateescape")
        return post(self.broker, *self.last)

    def again(self, milliseconds=1):
        return post(self.broker, f"{self.last[0]}?again={milliseconds}", self.last[1])

    def __call__(self, name, *arguments):
        number, fields = self.attempt(name, *arguments)
        assert number == 0, fields
        return fields

    def refusal(self, name, *arguments):
        number, fields = self.attempt(name, *arguments)
        assert number != 0
        return number, fields[0]

    def job(self, *command, environ=("PATH=/usr/bin:/bin",), **attributes):
        """The context and the template."""
        attributes = {"remote_command": command[0], "v_argv": command[1:], **attributes}
        fields = [self.broker.directory, self.broker.home, *counted(environ), len(attributes)]
        for name, value in attributes.items():
            fields += [f"drmaa_{name}", *counted(value if name.startswith("v_") else [value])]
        return fields

    def run(self, *command, **attributes):
        return self("run_job", *self.job(*command, **attributes))[0]

    def wait(self, job, timeout=-1):
        """The id, the ending, the exit code and the signal."""
        return tuple(self("wait", job, timeout)[:4])

    def status(self, job):
        return int(self("job_ps", job)[0])
