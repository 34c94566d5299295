"""Batch scripts for Slurm, PBS, Grid Engine and LSF, and those schedulers' options on their own."""

from broker.formats.scripts.script import read, recognises
from broker.formats.scripts.translation import translate_options

__all__ = ["read", "recognises", "translate_options"]
