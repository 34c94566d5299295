#!/bin/sh
# The newest Python that we claim, from conda-forge, where there is none on PATH.
set -eu
newest=$(sed -n 's/.*Programming Language :: Python :: \(3\.[0-9]*\).*/\1/p' "$(dirname "$0")/../../pyproject.toml" | tail -1)
prefix=/var/tmp/broker-python$newest

if "python$newest" -V >/dev/null 2>&1 || [ -x "$prefix/bin/python$newest" ]; then
    exit
elif command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$prefix" -c conda-forge "python=$newest"
else
    echo "The tests on Python $newest are left out: put python$newest or micromamba on PATH."
fi
