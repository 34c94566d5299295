"""Bring the outcomes of calls from a remote daemon."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from broker.client.connection import Connection
from broker.model.errors import NotFoundError


def fetch_outcomes(connection: Connection, directories: Mapping[str, Path]) -> None:
    """`directories` has the ended jobs. The other files that an array writes come with its last job."""
    from broker.client import transfers

    indices: dict[tuple[str, Path], list[str]] = {}
    for job, directory in directories.items():
        array, _, index = job.partition(".")
        indices.setdefault((array, directory), []).append(index)
    for (array, directory), stems in indices.items():
        with suppress(NotFoundError):  # An earlier run of the program may have fetched them.
            transfers.fetch_files(connection, array, str(directory), stems)
        transfers.fetch(connection, [array], asked=False)
