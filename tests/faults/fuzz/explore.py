"""Fuzz one target with atheris: explore.py TARGET [libFuzzer's flags].

It goes on after a finding, and keeps the first input of each kind in $FUZZ_DIR/findings, with its traceback.
"""

import os
import pkgutil
import random
import sys
import traceback
from importlib import import_module
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["broker"]):
    from tests.faults.fuzz import harvest, seeds, targets

    for package in map(import_module, ("broker.formats", "broker.adapters")):  # they load their parts late
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)

NAME, *FLAGS = sys.argv[1:]
WORK = Path(os.environ["FUZZ_DIR"])
PRODUCT = str(seeds.ROOT / "broker")


def try_one(data):
    try:
        targets.feed(NAME, data)
    except (Exception, targets.TooSlowError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = ([each for each in frames if each.filename.startswith(PRODUCT)] or frames)[-1]
        kind = f"{NAME}-{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
        finding = WORK / "findings" / kind
        if not finding.exists():
            finding.write_bytes(data)
            finding.with_suffix(".txt").write_text(traceback.format_exc(-12))


def mutate(data, most, seed):
    """Regular expressions hide their branches from coverage, so some damage is of our own making."""
    chance = random.Random(seed)
    changed = seeds.damaged(data, chance) if chance.random() < 0.3 else atheris.Mutate(data, most)
    return changed[:most]


for seed in seeds.seeds()[NAME]:
    harvest.keep(NAME, seed)
(WORK / "findings").mkdir(exist_ok=True)
atheris.Setup([sys.argv[0], str(WORK / "corpus" / NAME), *FLAGS], try_one, custom_mutator=mutate)
atheris.Fuzz()
