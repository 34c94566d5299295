#!/bin/sh
# Installs Debian's PostgreSQL, of which the tests start private servers. Needs root; safe to repeat.
set -eu
# shellcheck source=../packages.sh
. "$(dirname "$0")/../packages.sh"

need postgresql
