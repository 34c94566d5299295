#!/bin/sh
# Installs each peer from PyPI, at the versions in pins/, into an environment of its own. Needs root; safe to repeat.
# They are built on Debian's Python and lie outside the checkout, since the lab's account has to run two of them.
set -eu
here=$(dirname "$0")
# shellcheck source=../../packages.sh
. "$here/../../packages.sh"

need python3-venv postgresql
umask 022
for pins in "$here"/pins/*.txt; do
    environment=${PEERS_DIR:-/var/tmp/broker-peers}/$(basename "$pins" .txt)
    cmp -s "$pins" "$environment/pins.txt" && continue
    /usr/bin/python3 -m venv --clear "$environment"
    "$environment/bin/pip" install -q --no-deps -r "$pins"
    cp "$pins" "$environment/pins.txt"
done
