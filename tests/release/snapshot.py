"""Record the public surface: python -m tests.release.snapshot [--force]."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.cli.driver import installation
from tests.release.surfaces import SURFACES

SNAPSHOTS = Path(__file__).parent / "snapshots"


def recorded(name):
    path = SNAPSHOTS / f"{name}.txt"
    return set(path.read_text().splitlines()) if path.exists() else set()


def broken(name, facts):
    return sorted(recorded(name) - facts)


def record(surfaces, *, force):
    """Write the snapshots, unless that would drop a fact and `force` is not set."""
    lost = [f"{name}: {fact}" for name, facts in surfaces.items() for fact in broken(name, facts)]
    if lost and not force:
        sys.exit(
            "\n  ".join(
                ["Programs may rely on these. Bring them back or, if unreleased, add --force:", *lost]
            )
        )
    for name, facts in surfaces.items():
        (SNAPSHOTS / f"{name}.txt").write_text("".join(f"{fact}\n" for fact in sorted(facts)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--force", action="store_true", help="also drop facts that no longer hold")
    force = parser.parse_args().force
    with tempfile.TemporaryDirectory() as home, installation(Path(home), Path(home)) as broker:
        record({name: set(read(broker)) for name, read in SURFACES.items()}, force=force)
