#!/bin/sh
# Builds the guest in which systemd boots, and fetches the wheels that pip installs there. Needs root; safe to repeat.
set -eu
cd "$(dirname "$0")/../.."
umask 022
tests/systemd/guest.sh install

wheels=${SYSTEMD_ROOT:-/opt/broker-lab-systemd}.wheels
cat pyproject.toml requirements-dev.txt | cmp -s - "$wheels/fetched-for" && exit
rm -rf "$wheels"
# Debian 13 has Python 3.13.
.venv/bin/python -c '
import tomllib
project = tomllib.load(open("pyproject.toml", "rb"))
print(*project["build-system"]["requires"], *project["project"]["dependencies"], sep="\n")
' | .venv/bin/python -m pip download -q -d "$wheels" --python-version 3.13 --only-binary :all: -r /dev/stdin
cat pyproject.toml requirements-dev.txt >"$wheels/fetched-for"
