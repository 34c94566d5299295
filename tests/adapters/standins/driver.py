"""What the tests of PBS Pro, Torque and LSF share: requests, fixtures and a way to drive a stand-in."""

import os
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from broker.adapters.base import Request
from broker.model.native import Reply
from broker.model.resources import Layout
from broker.model.sites import QueueSettings
from tests.adapters.standins.env import standin_env

FIXTURES = Path(__file__).parents[1] / "fixtures"
PUBLIC = Path(__file__).parents[4] / "shared" / "recordings" / "public"


def request(**fields):
    """A request from a mix of its own fields, its layout's and its settings'."""

    def take(struct):
        return struct(**{key: fields.pop(key) for key in struct.__struct_fields__ if key in fields})

    array = fields.pop("array", 1)
    parts = {"layout": take(Layout), "settings": take(QueueSettings), "tasks": array}
    return Request(**{"token": "tok1", "script": "/spool/tok1/run.sh", "queue": "short"} | parts | fields)


def values_after(flag, command):
    words = shlex.split(command)
    return [words[place + 1] for place, word in enumerate(words) if word == flag]


def inventory_replies(adapter):
    texts = FIXTURES / adapter.name
    return {name: Reply(0, (texts / f"{name}.txt").read_text()) for name in adapter.inventory_commands()}


def public(name):
    if not PUBLIC.is_dir():
        pytest.skip("the recordings from other projects are not part of this one")
    return (PUBLIC / name).read_text()


class StandIn:
    def __init__(self, adapter, directory):
        self.adapter, self.directory = adapter, directory
        self.env = os.environ | standin_env(adapter.name, directory)

    def run(self, command):
        done = subprocess.run(
            ["sh", "-c", command], env=self.env, cwd=self.directory, capture_output=True, text=True
        )
        return Reply(done.returncode, done.stdout, done.stderr)

    def submit(self, body="", **fields):
        script = self.directory / f"it's $a script {fields.get('token', '')}"
        script.write_text(f"#!/bin/sh\ncd {shlex.quote(str(self.directory))}\n{body}\n")
        script.chmod(0o755)
        wish = request(script=str(script), **fields)
        submission = self.adapter.submission(wish)
        for name, text in submission.files.items():
            (self.directory / name).write_text(text)
        return self.adapter.parse_submit(wish, self.run(submission.command))

    def status(self):
        return self.adapter.parse_status(self.run(self.adapter.status_command()))

    def history(self, jobs):
        return self.adapter.parse_history(self.run(self.adapter.history_command(jobs, 60)))


def eventually(probe):
    deadline = time.monotonic() + 60
    while not (result := probe()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result
