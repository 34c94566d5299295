"""`ssh` runs this program for each prompt. It asks the daemon, over the socket named in its arguments."""

import os
import signal
import socket
import sys


def main(address: str, prompt: str) -> None:
    if os.environ.get("SSH_ASKPASS_PROMPT") == "none":  # This is only a notice, such as "touch the key".
        return
    answer = b""
    try:
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(address)
            daemon.sendall(os.fsencode(prompt))
            daemon.shutdown(socket.SHUT_WR)
            answer = daemon.makefile("rb").read()
    finally:
        if not answer:  # Otherwise ssh would send an empty password, which counts as a wrong one.
            os.kill(os.getppid(), signal.SIGKILL)
    sys.stdout.buffer.write(answer)


if __name__ == "__main__":
    main(*sys.argv[1:3])
