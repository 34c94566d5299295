#!/bin/sh
# Install a C compiler, and Altair's Python client with its tests. Needs root; safe to repeat.
set -eu
# shellcheck source=../../packages.sh
. "$(dirname "$0")/../../packages.sh"
umask 022

suite=/var/tmp/broker-drmaa2
release=8.11.0

mkdir -p $suite
cd $suite
exec 9>lock
flock 9

need gcc libc6-dev binutils python3-venv

if [ ! -d uge-drmaa2-$release ]; then
    rm -rf fetching
    /usr/bin/python3 -m venv fetching
    fetching/bin/pip download -q -d fetching --no-deps --no-binary uge-drmaa2 uge-drmaa2==$release
    tar xf fetching/*.tar.gz -C fetching --no-same-owner
    mv fetching/uge-drmaa2-$release .
    rm -rf fetching
fi
