"""Use `broker shell` on a terminal, and `broker forward`, as a person would."""

import os
import pty
import re
import select
import signal
import termios
from contextlib import closing, contextmanager
from http.client import HTTPConnection

# The job serves its own id on the loopback of its node. Perl is what every site of the lab has.
WEB_SERVER = r"""
use IO::Socket::INET;
my $server = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 100) or die;
open my $file, '>', 'port'; print $file $server->sockport, "\n"; close $file;
while (my $peer = $server->accept) {
    while (<$peer>) { last if /^\r$/ }
    print $peer "HTTP/1.0 200 OK\r\n\r\njob $ENV{BROKER_JOB_ID}";
}
"""


class Screen:
    def __init__(self, broker, *words):
        self._master, self._slave = pty.openpty()
        termios.tcsetwinsize(self._master, (30, 100))
        seated = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        self.process, self._unread = broker.start(*words, **seated), ""

    def expect(self, pattern):
        while not (found := re.search(pattern, self._unread)):
            assert select.select([self._master], [], [], 90)[0], self._unread
            self._unread += os.read(self._master, 4096).decode(errors="replace")
        self._unread = self._unread[found.end() :]
        return found

    def type(self, text):
        os.write(self._master, text.encode())

    def echoes(self):
        return bool(termios.tcgetattr(self._slave)[3] & termios.ECHO)

    def check_terminal(self):
        """The size, a resize, Ctrl-C and the exit code all pass."""
        self.expect(r"[$#>] $")
        self.type("stty size\r")
        self.expect("30 100")
        termios.tcsetwinsize(self._master, (40, 120))
        self.process.send_signal(signal.SIGWINCH)
        self.type(
            """sh -c 'until [ "$(stty size)" = "40 120" ]; do :; done; echo $((6 * 7))@; exec sleep 999'\r"""
        )
        self.expect("42@")
        self.type("\x03")
        self.expect(r"[$#>] $")
        self.type("exit $(($? - 125))\r")
        assert self.process.wait(90) == 5 and self.echoes()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)


@contextmanager
def forwarding(broker, job, port):
    """Yield the command's process, and the address that it listens on."""
    with broker.start("forward", job, f"0:{port}") as process:
        try:
            found = re.fullmatch(r"http://(127\.0\.0\.1):(\d+)\n", process.stdout.readline())
            assert found, process.stderr.read()
            while "this address leads" not in process.stderr.readline():
                assert process.poll() is None
            yield process, (found[1], int(found[2]))
        finally:
            process.terminate()


def page_at(address):
    with closing(HTTPConnection(*address, timeout=60)) as connection:
        connection.request("GET", "/")
        return connection.getresponse().read().decode()
