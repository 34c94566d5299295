"""The released version, from this repository's history."""

import subprocess
from pathlib import Path

RELEASED = "e9af867"


def unpack_released(directory):
    """Returns the directory to put on PYTHONPATH."""
    directory.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASED, "broker"], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "xf", "-"], input=archive, cwd=directory, check=True)
    return directory
