"""The daemon at scale: `python -m tests.bench.scale [PART...]`. docs/performance.md has the figures."""

import argparse
import importlib
import os

PARTS = ("submits", "crowd", "idle", "manners", "limits", "growth", "listing")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.scale")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument(
        "--size", type=float, default=1, help="of the counts and soaks, as in 0.1 for a trial"
    )
    args = parser.parse_args()
    for unknown in set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown!r}; there are {', '.join(PARTS)}")
    for name in args.parts or PARTS:
        part = importlib.import_module(f"tests.bench.scale.{name}")
        print(f"== {name}: {part.__doc__.splitlines()[0]}", flush=True)
        part.run(args.size)
        print(f"   (load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)\n", flush=True)


if __name__ == "__main__":
    main()
