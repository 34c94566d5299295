"""Stand-ins for the batch systems that cannot be installed from packages.

Each has the queues `short` (the default, one hour) and `long` (48 hours) on `node1` and `node2`, with four
CPUs and 16 GiB each, and knows the one account `lab`. Files in the state directory steer it:

    down        the controller does not answer
    max_jobs    holds the number of unfinished jobs at which it refuses more
"""

import os
import shlex
import sys
from pathlib import Path

_PBS_COMMANDS = ("qsub", "qstat", "qselect", "qdel", "pbsnodes")
COMMANDS = {
    "pbs": _PBS_COMMANDS,
    "torque": _PBS_COMMANDS,
    "lsf": (
        *("bsub", "bjobs", "bacct", "bkill", "bstop", "bresume"),
        *("bqueues", "bhosts", "bmgroup", "bparams", "lshosts", "lsid"),
    ),
}


def standin_env(name, directory):
    """The variables with which `sh` finds the commands of "pbs", "torque" or "lsf"."""
    directory = Path(directory).absolute()
    (directory / "bin").mkdir(parents=True, exist_ok=True)
    (directory / "jobs").mkdir(exist_ok=True)
    main = Path(__file__).with_name("main.py")
    for command in COMMANDS[name]:
        words = shlex.join([sys.executable, "-S", "-E", str(main), name, str(directory), command])
        wrapper = directory / "bin" / command
        wrapper.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        wrapper.chmod(0o755)
    return {"PATH": f"{directory / 'bin'}:{os.environ['PATH']}"}
