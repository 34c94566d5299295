#!/bin/sh
# Adds the accounts broker-t-* and the groups broker-t-admins and broker-t-physics, for the tests of a
# shared service. Needs root; safe to repeat. The accounts have no password and no key.
set -eu
# shellcheck source=../../packages.sh
. "$(dirname "$0")/../../packages.sh"

need python3-venv
base=/var/tmp/broker-people

install -d -m 755 "$base"
groupadd -f broker-t-admins
groupadd -f broker-t-physics
id broker-t-service >/dev/null 2>&1 ||
    useradd --system --no-create-home --home-dir "$base/service" --shell /usr/sbin/nologin broker-t-service

person() {
    id "broker-t-$1" >/dev/null 2>&1 ||
        useradd --no-create-home --home-dir "$base/$1" --shell /bin/sh --groups "$2" "broker-t-$1"
    install -d -m 700 -o "broker-t-$1" "$base/$1"
}
person ada broker-t-physics
person bob broker-t-physics
person eve ''
person ops broker-t-admins
