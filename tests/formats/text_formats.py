"""Shared by the tests of the formats that are not XML."""

import random
import subprocess
from pathlib import Path

import msgspec
import pytest

from broker.formats.reading import FormatError, Options
from broker.formats.recognise import read_description
from broker.model.errors import InvalidError
from broker.model.spec import JobSpec

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
SAMPLES = Path(__file__).parent / "samples"
NOW = 1_900_000_000  # 2030-03-17 17:46:40 UTC

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is not part of the project")


def read(text, path="job", files=None, **options):
    def include(name):
        if name not in (files or {}):
            raise InvalidError(f"{name} does not exist")
        return files[name].encode()

    return read_description(text.encode(), path, Options(now=NOW, **options), include)


def only_job(text, **options):
    (job,) = read(text, **options).jobs
    return job


def refusal(text, **options):
    with pytest.raises(FormatError) as raised:
        read(text, **options)
    return raised.value


def stated(struct):
    """The fields that differ from their defaults."""
    return msgspec.json.decode(msgspec.json.encode(struct))


def run(job, directory, **variables):
    for each in job.inputs:
        if each.text is not None:
            (directory / each.name).write_text(each.text)
    env = {"PATH": "/usr/bin:/bin", "BROKER_WORKDIR": str(directory), **job.env, **variables}
    return subprocess.run(job.command, cwd=directory, env=env, capture_output=True, text=True, check=False)


def damaged(text, seed, count):
    """Copies of the text with a few spans dropped, repeated, or replaced by something troublesome."""
    chance = random.Random(seed)
    trouble = [*"\"'()#$%&*+,-./:=@[\\]^{|}~ \n\0²é0", "9" * 30, "${X}", "$(HOME)", "..", "-1", ""]
    for _ in range(count):
        copy = text
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(copy))
            end = start + chance.choice([0, 1, 1, 2, 5])
            copy = copy[:start] + chance.choice([*trouble, copy[start:end] * 2]) + copy[end:]
        yield copy


def is_taken_by_the_daemon(job):
    return msgspec.json.decode(msgspec.json.encode(job), type=JobSpec) == job
