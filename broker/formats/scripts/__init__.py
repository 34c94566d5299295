"""Read batch scripts for Slurm, PBS, Grid Engine and LSF, and those schedulers' options on their own."""

from broker.formats.scripts.reader import read, recognises
from broker.formats.scripts.translation import translate_options

__all__ = ["read", "recognises", "translate_options"]
