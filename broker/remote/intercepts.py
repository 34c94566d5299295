"""Finds the scheduler commands that a job may call on itself, so that `intercept.sh` can replace them."""

import re
from functools import lru_cache

from broker.model.spec import JobSpec, Workplace

_SUBMIT_COMMANDS = {
    "slurm": "sbatch",
    "gridengine": "qsub",
    "pbs": "qsub",
    "torque": "qsub",
    "lsf": "bsub",
    "htcondor": "condor_submit",
}
_MENTION = re.compile(rf"\b(requeue|{'|'.join(_SUBMIT_COMMANDS.values())})\b")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)


def intercepted(spec: JobSpec, scheduler: str) -> list[str]:
    texts = (*spec.command, *(each.text for each in spec.inputs if each.text and each.executable))
    words = {word for text in texts for word in _mentions(text)}
    # Libraries such as Lightning requeue their job on its signal, and the script does not show that.
    names = ["scontrol"] if "requeue" in words or (spec.alert and scheduler == "slurm") else []
    if spec.workplace is Workplace.STAGED and (submit := _SUBMIT_COMMANDS.get(scheduler, "")) in words:
        names.append(submit)
    return names


@lru_cache(maxsize=16)  # The members of an array share their script.
def _mentions(text: str) -> frozenset[str]:
    return frozenset(_MENTION.findall(_COMMENT.sub("", text)))
