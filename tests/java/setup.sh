#!/bin/sh
# Install what tests/drmaa/java needs; tests/drmaa/setup.sh fetches its JUnit cases. Needs root; safe to repeat.
set -eu

set -- openjdk-17-jdk-headless junit libdrmaa1.0-java python3

installed=$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed || true)
[ "$installed" -eq $# ] && exit 0

export DEBIAN_FRONTEND=noninteractive
apt-get -q -o DPkg::Lock::Timeout=600 update
apt-get -q -o DPkg::Lock::Timeout=600 install -y --no-install-recommends "$@"
