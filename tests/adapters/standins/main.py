"""Run one stand-in command: main.py SYSTEM DIRECTORY COMMAND [ARGUMENT...]"""

import sys

from cluster import Cluster, Refusal
from lsf_commands import Lsf
from pbs_commands import Pbs, Torque

system, directory, command, *arguments = sys.argv[1:]
commands = {"pbs": Pbs, "torque": Torque, "lsf": Lsf}[system](Cluster(directory), command)
try:
    sys.exit(getattr(commands, command)(arguments))
except Refusal as refusal:
    status, message = refusal.args
    print(message, file=sys.stderr)
    sys.exit(status)
