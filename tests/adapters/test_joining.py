"""A scheduler that cannot add a process to a job is entered by `ssh`, which is a stand-in here."""

import os
import subprocess

import pytest

from broker.adapters.registry import adapter_class
from broker.model.sites import SiteSettings


def join(tmp_path, host, ssh):
    (tmp_path / "ssh").write_text(f"#!/bin/sh\n{ssh}\n")
    (tmp_path / "ssh").chmod(0o755)
    adapter = adapter_class("gridengine")(SiteSettings(name="alpha", scheduler="gridengine"))
    env = {"PATH": f"{tmp_path}:{os.defpath}"}
    command = ["sh", "-c", adapter.join_command("7", host)]
    return subprocess.run(command, input="echo inside", env=env, capture_output=True, text=True)


@pytest.mark.parametrize("host", ["node7.example.org", "-x $(y)'"])
def test_another_node_is_entered_by_ssh(tmp_path, host):
    done = join(tmp_path, host, 'while [ "$1" != -- ]; do shift; done; echo "$2"; shift 2; eval "$*"')
    assert (done.returncode, done.stdout) == (0, f"{host}\ninside\n")


def test_the_login_node_itself_needs_no_ssh(tmp_path):
    assert join(tmp_path, os.uname().nodename, "exit 255").stdout == "inside\n"


def test_a_refusal_says_why_ssh_was_needed(tmp_path):
    done = join(tmp_path, "node7", "echo Permission denied >&2; exit 255")
    assert done.returncode and done.stderr.startswith("Permission denied\ngridengine cannot add a process")
