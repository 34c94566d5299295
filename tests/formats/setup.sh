#!/bin/sh
# Install the reference parsers that test_rsl_references.py compares ours with. Needs root; safe to repeat.
set -eu

set -- libglobus-rsl2 python3-nordugrid-arc nordugrid-arc-plugins-needed

installed=$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed || true)
[ "$installed" -eq $# ] && exit 0

export DEBIAN_FRONTEND=noninteractive
apt-get -q -o DPkg::Lock::Timeout=600 update
apt-get -q -o DPkg::Lock::Timeout=600 install -y --no-install-recommends "$@"
