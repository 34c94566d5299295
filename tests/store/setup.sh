#!/bin/sh
# Installs Debian's PostgreSQL, of which the tests start private servers. Needs root; safe to repeat.
set -eu

for server in /usr/lib/postgresql/*/bin/postgres; do
    [ ! -x "$server" ] || exit 0
done
export DEBIAN_FRONTEND=noninteractive
apt-get -o DPkg::Lock::Timeout=600 update -q
apt-get -o DPkg::Lock::Timeout=600 install -qy --no-install-recommends postgresql
