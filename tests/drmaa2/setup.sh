#!/bin/sh
# Install a C compiler, and Altair's Python client with its tests. Needs root; safe to repeat.
set -eu
umask 022

suite=/var/tmp/broker-drmaa2
release=8.11.0

mkdir -p $suite
cd $suite
exec 9>lock
flock 9

set -- gcc libc6-dev binutils python3-venv
if [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" -ne $# ]; then
    apt-get -qq -o DPkg::Lock::Timeout=600 update
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install -y --no-install-recommends "$@"
fi

if [ ! -d uge-drmaa2-$release ]; then
    rm -rf fetching
    /usr/bin/python3 -m venv fetching
    fetching/bin/pip download -q -d fetching --no-deps --no-binary uge-drmaa2 uge-drmaa2==$release
    tar xf fetching/*.tar.gz -C fetching --no-same-owner
    mv fetching/uge-drmaa2-$release .
    rm -rf fetching
fi
