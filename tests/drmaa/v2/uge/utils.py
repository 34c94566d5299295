"""The helpers that the tests of uge-drmaa2 import, and that its source package leaves out."""

import random
import string

_random = random.Random(2)


def generate_random_string():
    # Sessions that are named by several processes at once must not meet.
    return "".join(random.SystemRandom().choices(string.ascii_letters, k=16))


def generate_random_int(lower_bound=1, upper_bound=1000):
    return _random.randint(lower_bound, upper_bound)


def needs_uge(test):
    return test
