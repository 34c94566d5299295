"""A few seeded rounds for each target, without atheris. `make fuzz` goes much further."""

import os
import random

import pytest

from tests.faults.fuzz.seeds import damaged, seeds
from tests.faults.fuzz.targets import TARGETS, feed

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 40))


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_input_is_read_or_refused(target):
    sound = seeds()[target]
    assert sum(feed(target, each) for each in sound), "no seed gets past the first checks"
    chance = random.Random(target)
    for _ in range(ROUNDS):
        feed(target, damaged(chance.choice(sound), chance))


@pytest.mark.parametrize(
    ("target", "text", "is_read"),
    [
        ("options", "--cpus\n3\x1f", False),
        ("gridengine-jobs", "jobname\njobnumber 1\nfailed 0\nexit_status 0", False),
    ],
)
def test_what_fuzzing_has_found(target, text, is_read):
    assert feed(target, text.encode()) == is_read
