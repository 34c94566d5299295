"""Run programs as their user would."""

import subprocess
import sys
from textwrap import dedent


def write(broker, files):
    for name, text in files.items():
        (path := broker.directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text))


def run(broker, *words, status=0, timeout=240):
    done = subprocess.run(
        [sys.executable, "-B", *words],
        cwd=broker.directory,
        env=broker.env,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == status, done.stderr
    return done
