"""What the drivers share. Each runs in its peer's environment, so it imports nothing else of this project.

Its argument is its settings, as JSON. It reads one order a line, and answers each with the seconds taken.
An order that passes its time limit is answered with null, and ends the driver.
"""

import json
import os
import signal
import sys
import time
from types import SimpleNamespace


class LimitPassed(BaseException):
    """No Exception, since peers retry after those."""


def settings():
    return json.loads(sys.argv[1])


def serve(run, clean_up=lambda: None):
    """Imports and logins come before this, and so are not timed."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    signal.signal(signal.SIGALRM, _give_up)
    try:
        print("ready", file=answers)
        for line in sys.stdin:
            order = SimpleNamespace(**json.loads(line))
            os.chdir(order.directory)
            signal.alarm(order.limit_s)
            began = time.perf_counter()
            run(order)
            signal.alarm(0)
            print(time.perf_counter() - began, file=answers)
    except LimitPassed:
        print("null", file=answers)
    finally:
        signal.alarm(0)
        clean_up()


def _give_up(*_):
    raise LimitPassed
